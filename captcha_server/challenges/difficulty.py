"""The named levels that a site chooses from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Difficulty:
    one_grid_until: int
    """A client with more recent failures than this gets two grids."""
    proof_work: float
    """The cost of the route without pictures, as a multiple of CAPTCHA_PROOF_HASHES."""
    proofs_a_client: int
    proofs_a_site: int
    """Passes an hour by that route."""


DIFFICULTIES = {
    "easy": Difficulty(one_grid_until=8, proof_work=0.75, proofs_a_client=10, proofs_a_site=120),
    "normal": Difficulty(one_grid_until=4, proof_work=1, proofs_a_client=6, proofs_a_site=60),
    "strict": Difficulty(one_grid_until=-1, proof_work=2, proofs_a_client=3, proofs_a_site=20),
}
DEFAULT_DIFFICULTY = "normal"
