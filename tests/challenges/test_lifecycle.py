"""Any order of buying, answering, verifying and waiting, across two workers, against a model of the rules."""

from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, multiple, rule, run_state_machine_as_test

from captcha_server.challenges.tickets import GridTicket, HistoryTicket, Seal, Token, WorkTicket
from captcha_server.web import create_app
from tests.support.visits import Visit

WORKER = st.integers(0, 1)


@dataclass
class Held:
    value: object
    expires: int
    used: bool = False
    right_so_far: bool = True


def test_each_ticket_works_once_in_time_and_only_right_answers_pass(
    each_database, visit, engine, advance_clock, request
):
    second = create_app(request.getfixturevalue("settings"))
    posts = visit.post, Visit.to_new_site(engine, second).post
    workers = [Visit(engine, post, visit.asking["sitekey"], visit.secret) for post in posts]
    reached = set()

    class Lifecycle(RuleBasedStateMachine):
        puzzles, grids, histories, tokens = map(Bundle, ("puzzles", "grids", "histories", "tokens"))

        def __init__(self):
            super().__init__()
            self.now = 0
            advance_clock(10_000)  # Earlier examples' failures drain.

        def is_live(self, held):
            return not held.used and self.now < held.expires

        @rule(seconds=st.sampled_from([1, 60, 119, 700]))
        def wait(self, seconds):
            self.now += seconds
            advance_clock(seconds)
            second.extensions["install"].flow.counters.flush()

        @rule(target=puzzles, worker=WORKER)
        def work(self, worker):
            return Held(workers[worker].work(), self.now + 240)

        @rule(target=grids, worker=WORKER, puzzle=puzzles, history=st.none() | histories)
        def buy(self, worker, puzzle, history):
            shown = [puzzle, history] if history else [puzzle]
            reply = workers[worker].ask("challenge", **puzzle.value, history=history.value if history else "")
            if reply.get("error") != "more-work":
                assert ("id" in reply) == all(map(self.is_live, shown))
            if "id" not in reply:
                puzzle.used |= reply["error"] != "expired-challenge"
                return multiple()
            for held in shown:
                held.used = True
            return Held(reply, self.now + 180, right_so_far=not history or history.right_so_far)

        def answer(self, worker, grid, rightly):
            reply = workers[worker].answer(grid.value, rightly)
            assert ("error" not in reply) == self.is_live(grid)
            if "error" not in reply and not reply.get("unfinished"):
                assert ("token" in reply) == (rightly and grid.right_so_far)
            grid.used = True
            return reply

        @rule(target=tokens, worker=WORKER, grid=grids)
        def answer_rightly(self, worker, grid):
            token = self.answer(worker, grid, True).get("token")
            return Held(token, self.now + 120) if token else multiple()

        @rule(target=histories, worker=WORKER, grid=grids)
        def answer_wrongly(self, worker, grid):
            reply = self.answer(worker, grid, False)
            if "error" in reply:
                return multiple()
            return Held(reply["history"], self.now + 180, right_so_far=not reply["unfinished"])

        @rule(worker=WORKER, token=tokens)
        def verify(self, worker, token):
            assert workers[worker].verify(token.value)["success"] == self.is_live(token)
            reached.add((token.used, self.now >= token.expires))
            token.used = True

    run_state_machine_as_test(Lifecycle, settings=settings(max_examples=40, stateful_step_count=40))
    assert {(False, False), (True, False)} <= reached


def test_no_text_but_a_sealed_ticket_opens(engine):
    seals = [Seal(engine, kind) for kind in (WorkTicket, GridTicket, HistoryTicket, Token)]

    @given(st.text() | st.text("AQgw-_=", max_size=300))
    def check(text):
        assert [seal.open(text) for seal in seals] == [None] * 4

    check()
