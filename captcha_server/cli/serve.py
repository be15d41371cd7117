import click

from captcha_server.cli.shared import open_install
from captcha_server.logs import configure_logs
from captcha_server.settings import read_settings
from captcha_server.supervisor import Service, listen, stop_with_supervisor, supervise
lazy from captcha_server.corpus.readiness import shortage
lazy from captcha_server.operations.accounts import new_set_up_key
lazy from captcha_server.tasks.worker import run_worker
lazy from captcha_server.web.server import Gunicorn


@click.command()
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535), help="0 picks a free one.")
@click.option("--workers", default=2, type=click.IntRange(1, 256), help="Web worker processes.")
@click.option("--no-generator", is_flag=True, help="Serve the pool as it is, and make no tiles.")
def serve(host: str, port: int, workers: int, no_generator: bool) -> None:
    """Run the web server and the background generator."""
    engine, settings = open_install(creating=True)
    configure_logs(settings.log_format)
    with engine.connect() as connection:
        lack = shortage(connection)
    with listen(host, port) as listener:
        key = new_set_up_key(engine)
        engine.dispose()
        fd = listener.fileno()
        services = [Service("web server", ["web-service", str(fd), str(workers)], [fd])]
        if not no_generator:
            services.append(Service("generator", ["generator-service"]))
        shown = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, f"[{host}]" if ":" in host else host)
        address = f"http://{shown}:{listener.getsockname()[1]}"
        click.echo(f"Demo: {address}/demo")
        click.echo(f"Dashboard: {address}/admin/{f'set-up?key={key} (this link works once)' if key else ''}")
        click.echo(f"Data: {settings.data_dir}")
        if lack:
            click.echo(lack)
        supervise(services)


@click.command()
def worker() -> None:
    """Run a generator alone. Any number can share one database."""
    settings = read_settings()
    configure_logs(settings.log_format)
    run_worker(settings)


@click.command("web-service", hidden=True)
@click.argument("listener_fd", type=int)
@click.argument("workers", type=int)
def web_service(listener_fd: int, workers: int) -> None:
    stop_with_supervisor()

    Gunicorn(read_settings(), listener_fd, workers).run()


@click.command("generator-service", hidden=True)
@click.pass_context
def generator_service(context: click.Context) -> None:
    stop_with_supervisor()
    context.invoke(worker)
