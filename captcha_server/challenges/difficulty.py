"""The levels that a site chooses from. `--help` lists them, so this imports nothing heavy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Difficulty:
    """A named level of the limits, which each site chooses."""

    one_grid_until: int
    """A client with more recent failures than this gets two grids."""
    proof_work: float
    """The cost of the route without pictures, as a multiple of CAPTCHA_PROOF_HASHES."""
    proofs_a_client: int
    proofs_a_network: int
    proofs_a_site: int
    """These three are the passes an hour that the route without pictures gives."""


# From the easiest to the strictest.
DIFFICULTIES = {
    "easy": Difficulty(8, proof_work=0.75, proofs_a_client=10, proofs_a_network=20, proofs_a_site=120),
    "normal": Difficulty(4, proof_work=1, proofs_a_client=6, proofs_a_network=12, proofs_a_site=60),
    "strict": Difficulty(-1, proof_work=2, proofs_a_client=3, proofs_a_network=5, proofs_a_site=20),
}
DEFAULT_DIFFICULTY = "normal"
