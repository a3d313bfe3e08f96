"""Which kernel takes a product, and in what shape. The defaults are chosen by the time model."""

from vllm_gfx_hardware import tuning
from vllm_gfx_kernels.quantized.layout import STEP

TEAM_ROWS, MOST_TEAMS = 64, 8
FEW_TOKENS, RECORD_TOKENS, WMMA_TILE = 4, 16, 64
MOST_SUMMED_TOKENS = 256  # Over a workgroup's teams. LDS has no room for more.
# So many teams keep each SIMD of an MI50 busy with four waves.
ENOUGH_TEAMS = 960
# In multiply-adds. A product this small stays in the cache, and takes less time than a second launch would add.
MOST_FEW_WORK, MOST_FEW_TOKENS = 2**27, 128
# Expanding moves nine times the bytes of a 4-bit matrix. MFMA repays that soon, since our product does not use it.
MOST_PACKED_TOKENS = {"mfma": 32, "wmma": 512, "none": 256}
# Listing the choices by expert takes six more launches, in which an MI50 could read so much.
BYTES_OF_LISTING = 16 * 2**20


def tile_tokens(tokens: int, unit: str) -> int:
    """For a matrix that has about so many."""
    return (
        min(WMMA_TILE, 1 << (max(tokens, RECORD_TOKENS) - 1).bit_length())
        if unit == "wmma"
        else RECORD_TOKENS
    )


def splits_of(workgroups: int, steps: int, most: int = MOST_TEAMS) -> int:
    """The teams that share a block's steps: enough to fill the GPU, and no more than shorten the longest share."""
    wanted = min(most, steps, 1 << (-(-ENOUGH_TEAMS // workgroups) - 1).bit_length())
    return -(-steps // -(-steps // wanted))


@tuning.Setting
def kernel(
    tokens: int, decoder: str, rows: int, columns: int, activations: str, unit: str, wave: int
) -> list[str]:
    """`activations` is int8, float16 or bfloat16, and `unit` is the chip's matrix unit."""
    is_small = tokens * rows * columns <= MOST_FEW_WORK and tokens <= MOST_FEW_TOKENS
    is_bound_by_arithmetic = wave == 64 and tokens == FEW_TOKENS and rows * columns > MOST_FEW_WORK // 2
    if is_small or (tokens <= FEW_TOKENS and not is_bound_by_arithmetic):
        return ["few", "many"]
    # With a scale for every 32 weights or fewer, applying the scales takes about as long as WMMA's products.
    is_rounding_faster = activations == "int8" and (unit != "wmma" or decoder.endswith(str(STEP)))
    blas_is_slower = is_rounding_faster or (activations == "bfloat16" and unit == "none")
    default = "many" if blas_is_slower or tokens <= MOST_PACKED_TOKENS[unit] else "expand"
    return [default, "many", "few" if tokens <= RECORD_TOKENS else "expand"]


@tuning.Setting
def few_teams(
    tokens: int, decoder: str, rows: int, columns: int, per_token: int, terms: int, at_once: int
) -> list[int]:
    """Experts have `per_token` rows of output for a token, each a sum of `terms` choices.

    A team takes `at_once` steps at a time.
    """
    tiles = tokens * per_token or -(-tokens // FEW_TOKENS)
    ways = max(each for each in range(1, MOST_TEAMS + 1) if terms % each == 0)
    workgroups, steps = tiles * -(-rows // TEAM_ROWS), -(-columns // (STEP * at_once))
    return [ways * splits_of(workgroups * ways, steps, MOST_TEAMS // ways), 4, 8, 2, 1]


@tuning.Setting
def many_teams(tokens: int, decoder: str, rows: int, columns: int, tile: int) -> list[tuple[int, int]]:
    """A workgroup's teams along a row, and its blocks of rows. For experts, `tokens` are the slots."""
    most = min(MOST_TEAMS, MOST_SUMMED_TOKENS // tile)
    splits = splits_of(-(-tokens // tile) * -(-rows // TEAM_ROWS), -(-columns // STEP), most)
    return [(splits, max(1, min(4 // splits, rows // TEAM_ROWS))), (4, 1), (most, 1), (2, 2), (1, 4), (1, 1)]


@tuning.Setting
def is_listed(tokens: int, top_k: int, experts: int, expert_bytes: int) -> list[bool]:
    """Whether choices are listed by expert, which then is read once for a tile of them and not once for each."""
    choices = tokens * top_k
    repeated = choices - experts * (1 - (1 - min(1, top_k / experts)) ** tokens)
    default = repeated * expert_bytes > BYTES_OF_LISTING or choices > FEW_TOKENS * experts
    return [default, not default] if 1 < tokens <= 256 else [default]
