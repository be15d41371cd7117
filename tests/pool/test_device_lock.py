from concurrent.futures import ThreadPoolExecutor

from captcha_server.pool.device_lock import locked_for_command, locked_for_task
from tests.support.servers import eventually


def test_generate_goes_after_the_batch_in_hand_and_before_the_next(settings, caplog):
    caplog.set_level("INFO", "captcha_server")
    order = []

    def take(turn, name):
        with turn(settings):
            order.append(name)

    with ThreadPoolExecutor() as threads:
        with locked_for_task(settings):
            generate = threads.submit(take, locked_for_command, "generate")
            eventually(lambda: "Waiting for the running server" in caplog.text)
            order.append("batch in hand")
        take(locked_for_task, "next batch")
        generate.result()
    assert order == ["batch in hand", "generate", "next batch"]
