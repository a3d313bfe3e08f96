"""Paged causal attention for GPUs with no matrix unit, in Gluon: Triton with explicit layouts.

With no matrix unit a dot is plain arithmetic, for which a lane holds whole rows and columns in registers.
That is why the stock kernel spills. Here the operands stay in LDS, and a lane takes a few terms at a time.

A row is one head of one query token. Scores are kept in base 2. For tests, it also runs on an NVIDIA GPU.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

# A floor for running maxima. From minus infinity, a row with no key so far would give NaN.
LOWEST = gl.constexpr(-1e30)
LOG2_E = gl.constexpr(1.4426950408889634)
VECTOR = gl.constexpr(8)  # The 16-bit values in a lane's widest load.
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
LIST = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))


@gluon.constexpr_function
def layout(each, columns, wave, warps):
    """Each lane has a piece of shape `each`. Lanes cover up to `columns`, and then go down the rows."""
    across = min(columns // each[1], wave)
    return gl.BlockedLayout(each, [wave // across, across], [warps, 1], [1, 0])


@gluon.constexpr_function
def in_pairs(keys, size):
    """V in LDS with two keys' values side by side, as v_dot2 takes them."""
    columns = [[0, 1 << bit] for bit in range(size.bit_length() - 1)]
    pairs = [[1 << bit, 0] for bit in range(1, keys.bit_length() - 1)]
    return gl.SharedLinearLayout([[1, 0], *columns, *pairs])


@gluon.jit
def down(COUNT: gl.constexpr, LAYOUT: gl.constexpr):
    return gl.arange(0, COUNT, layout=gl.SliceLayout(1, LAYOUT))


@gluon.jit
def across(COUNT: gl.constexpr, LAYOUT: gl.constexpr):
    return gl.arange(0, COUNT, layout=gl.SliceLayout(0, LAYOUT))[None, :]


# Left alone, LLVM's scheduler moves loads and address arithmetic ahead until registers spill. The two empty
# assembly statements below emit nothing, but it cannot move a load across one.


@gluon.jit
def pinned(number, ON_AMD: gl.constexpr):
    """The same number, of which nothing can be computed sooner than here."""
    if ON_AMD:
        number = gl.inline_asm_elementwise("", "=v,0", [number], gl.int32, is_pure=False, pack=1)
    return number


@gluon.jit
def dot(left, start: gl.constexpr, right, total, REAL_ROWS: gl.constexpr, ON_AMD: gl.constexpr):
    """total + left[:, start : start + len(right)] @ right, from LDS."""
    TERMS: gl.constexpr = right.shape[0]
    STEP: gl.constexpr = VECTOR if ON_AMD else 16  # The least that Triton takes on NVIDIA.
    LAYOUT: gl.constexpr = total.type.layout
    real = down(total.shape[0], LAYOUT)[:, None] < REAL_ROWS
    for term in gl.static_range(0, TERMS, STEP):
        a = left.slice(start + term, STEP, dim=1).load(gl.DotOperandLayout(0, LAYOUT, 0))
        b = right.slice(term, STEP, dim=0).load(gl.DotOperandLayout(1, LAYOUT, 0))
        if not ON_AMD or a.dtype != gl.float16:  # There is no v_dot2 for it.
            a, b = a.to(gl.float32), b.to(gl.float32)
        total = gl.dot_fma(a, b, total)
        if ON_AMD:
            gl.inline_asm_elementwise(
                "", "=s,v", [gl.where(real, total, 0.0)], gl.int32, is_pure=False, pack=1
            )
    return total


@gluon.jit
def slots(cache, table, keys, BLOCK_SIZE: gl.constexpr, STRIDES: gl.constexpr):
    keys = keys.to(gl.uint32)
    blocks = gl.load(table + keys // BLOCK_SIZE).to(gl.uint32).to(gl.int64)
    return cache + blocks * STRIDES[0] + keys % BLOCK_SIZE * STRIDES[1]


@gluon.jit
def load_values(cache, table, key, last, BLOCK_SIZE, STRIDES, KEYS, SIZE, LAYOUT, ON_AMD):
    """KEYS values, which lie in one block. The last stands in for those past it, so no mask is needed."""
    key = gl.minimum(key, last)
    offsets = gl.minimum(down(KEYS, LAYOUT), pinned(last - key, ON_AMD))[:, None] * STRIDES[1] + across(
        SIZE, LAYOUT
    )
    return gl.load(slots(cache, table, key, BLOCK_SIZE, STRIDES) + offsets.to(gl.uint32))


@gluon.jit
def sequence_of(block, starts, sequences, TOKENS: gl.constexpr):
    """The sequence that has this block of query tokens. Number i has those from starts[i] // TOKENS + i."""
    low, high = 0, sequences
    while high - low > 1:
        middle = (low + high) // 2
        if gl.load(starts + middle) // TOKENS + middle <= block:
            low = middle
        else:
            high = middle
    return low


@gluon.jit
def places_of(slot, head, HEADS, GROUP, ROWS, LAYOUT):
    """Where this segment's part of each row goes, in [sequences * short, heads, segments]."""
    rows = down(ROWS, LAYOUT)
    return ((slot + rows // GROUP) * HEADS + head + rows % GROUP) * gl.num_programs(2) + gl.program_id(2)


@gluon.jit
def staged_queries(query, strides, count, GROUP, ROWS, COLUMNS, WAVE):
    """Rows of the query in LDS. The last of `count` stands in for those past it."""
    LAYOUT: gl.constexpr = layout([1, VECTOR], COLUMNS, WAVE, gl.num_warps())
    rows = gl.minimum(down(ROWS, LAYOUT), count - 1)
    query += (rows // GROUP * strides[0] + rows % GROUP * strides[1])[:, None]
    loaded = gl.load(query + across(COLUMNS, LAYOUT))
    return gl.allocate_shared_memory(loaded.dtype, [ROWS, COLUMNS], PLAIN, loaded)


@gluon.jit
def keys_seen(position, length, images, WINDOW: gl.constexpr):
    """The first and the last key that a query sees. The tokens of an image also see each other."""
    bounds, count, window_in_images = images
    oldest, newest = gl.maximum(position + 1 - WINDOW, 0) if WINDOW else position * 0, position
    for index in range(count):
        low, high = gl.load(bounds + 2 * index), gl.load(bounds + 2 * index + 1)
        inside = (low <= position) & (position <= high)
        newest = gl.where(inside, gl.maximum(newest, gl.minimum(high, length - 1)), newest)
        if WINDOW:
            earliest = gl.maximum(low, position + 1 - window_in_images)
            oldest = gl.where(inside, gl.minimum(oldest, earliest), oldest)
    return oldest, newest


@gluon.jit(
    do_not_specialize=["sequences", "short", "table_stride", "image_count", "image_window"],
    do_not_specialize_on_alignment=["images"],
)
def gfx_attention(
    out,
    log_sums,
    sinks,
    query,
    key_cache,
    value_cache,
    tables,
    starts,
    lengths,
    images,
    image_count,
    image_window,
    scale,
    sequences,
    short,
    table_stride,
    out_strides,
    query_strides,
    STRIDES: gl.constexpr,
    HEADS: gl.constexpr,
    HEADS_PER_KV: gl.constexpr,
    SIZE: gl.constexpr,
    EXTRA: gl.constexpr,
    BLOCK_SIZE: gl.constexpr,
    WINDOW: gl.constexpr,
    SOFT_CAP: gl.constexpr,
    SPLIT: gl.constexpr,
    FEWEST: gl.constexpr,
    GROUP: gl.constexpr,
    TOKENS: gl.constexpr,
    ROWS: gl.constexpr,
    KEYS: gl.constexpr,
    LANES: gl.constexpr,
    K_COLUMNS: gl.constexpr,
    V_KEYS: gl.constexpr,
    WAVE: gl.constexpr,
    ON_AMD: gl.constexpr,
):
    """The grid is (blocks of TOKENS queries, groups of GROUP heads, segments of the keys).

    It takes the sequences with at least FEWEST queries. With SPLIT they have at most `short`, or just one
    where FEWEST is 1, and `out` gets a part for each segment. Queries and keys are EXTRA longer than values.
    """
    WARPS: gl.constexpr = gl.num_warps()
    # A lone wave's lanes have every row, so the compiler sees which are padding and drops all work on them.
    REAL_ROWS: gl.constexpr = GROUP * TOKENS if WARPS == 1 else ROWS
    SCORES: gl.constexpr = layout([1, 1], LANES, WAVE, WARPS)
    BY_ROW: gl.constexpr = gl.SliceLayout(1, SCORES)
    RESULT: gl.constexpr = layout([1, min(4, SIZE // LANES)], LANES * min(4, SIZE // LANES), WAVE, WARPS)
    K_LOAD: gl.constexpr = layout([1, VECTOR], K_COLUMNS, WAVE, WARPS)
    V_LOAD: gl.constexpr = layout([2, min(VECTOR, V_KEYS * SIZE // (2 * WAVE * WARPS))], SIZE, WAVE, WARPS)
    # Each lane reads a key of its own. The padding puts them in different banks.
    PADDED: gl.constexpr = gl.PaddedSharedLayout.with_identity_for(
        [[K_COLUMNS, VECTOR]], [KEYS, K_COLUMNS], [1, 0]
    )
    DTYPE: gl.constexpr = query.dtype.element_ty

    if SPLIT:
        blocks = 1 if FEWEST == 1 else short // TOKENS
        sequence, token = gl.program_id(0) // blocks, gl.program_id(0) % blocks * TOKENS
    else:
        block = gl.num_programs(0) - 1 - gl.program_id(0)  # Late tokens take longest, so they start first.
        sequence = sequence_of(block, starts, sequences, TOKENS)
        token = (block - gl.load(starts + sequence) // TOKENS - sequence) * TOKENS
    start = gl.load(starts + sequence)
    queries = gl.load(starts + sequence + 1) - start
    if (token >= queries) | (queries < FEWEST):
        return
    if SPLIT:  # noqa: SIM102
        if queries > (1 if FEWEST == 1 else short):
            return
    tokens = 1 if TOKENS == 1 else gl.minimum(queries - token, TOKENS)
    length = gl.load(lengths + sequence)
    position = length - queries + token
    head = gl.program_id(1) * GROUP

    images = images + sequence * image_count * 2, image_count, image_window
    oldest, _ = keys_seen(position, length, images, WINDOW)
    _, newest = keys_seen(position + tokens - 1, length, images, WINDOW)
    first, end = oldest // V_KEYS * V_KEYS, newest + 1
    if SPLIT:
        share = gl.cdiv(end - first, gl.num_programs(2) * KEYS) * KEYS
        first += gl.program_id(2) * share
        end = gl.minimum(first + share, end)
        if first >= end:
            places = places_of(sequence * short + token, head, HEADS, GROUP, ROWS, RESULT)
            gl.store(log_sums + places, float("-inf"), mask=down(ROWS, RESULT) < tokens * GROUP)
            return

    query += (start + token).to(gl.int64) * query_strides[0] + head * query_strides[1]
    q = staged_queries(query, query_strides, tokens * GROUP, GROUP, ROWS, SIZE, WAVE)
    if EXTRA:
        q_extra = staged_queries(query + SIZE, query_strides, tokens * GROUP, GROUP, ROWS, EXTRA, WAVE)

    if TOKENS > 1:  # These wait in LDS, since there are no registers to spare.
        by_row = keys_seen(position + down(ROWS, SCORES) // GROUP, length, images, WINDOW)
        oldest_by_row = gl.allocate_shared_memory(gl.int32, [ROWS], LIST, by_row[0])
        newest_by_row = gl.allocate_shared_memory(gl.int32, [ROWS], LIST, by_row[1])

    kv_head = (head // HEADS_PER_KV).to(gl.int64)
    key_cache += kv_head * STRIDES[2]
    value_cache += kv_head * STRIDES[2]
    table = tables + sequence.to(gl.int64) * table_stride
    largest = gl.full([ROWS], LOWEST, gl.float32, BY_ROW)
    total = gl.zeros([ROWS], gl.float32, BY_ROW)
    result = gl.zeros([ROWS, SIZE], gl.float32, RESULT)
    if sinks is not None:  # A sink is a key with no value.
        largest = gl.maximum(
            gl.load(sinks + head + down(ROWS, SCORES) % GROUP).to(gl.float32) * LOG2_E, LOWEST
        )
        total += 1

    for tile in range(first, end, KEYS):
        # Each piece of K and V is asked for before the arithmetic on the one before it.
        keys = gl.minimum(pinned(tile, ON_AMD) + down(KEYS, K_LOAD), end - 1)
        k_rows = slots(key_cache, table, keys, BLOCK_SIZE, STRIDES)[:, None] + across(K_COLUMNS, K_LOAD)
        next_k = gl.load(k_rows)
        scores = gl.zeros([ROWS, KEYS], gl.float32, SCORES)
        for column in gl.static_range(0, SIZE + EXTRA, K_COLUMNS):
            k = gl.allocate_shared_memory(DTYPE, [KEYS, K_COLUMNS], PADDED, next_k)
            if column + K_COLUMNS < SIZE + EXTRA:
                next_k = gl.load(k_rows + (column + K_COLUMNS))
            else:
                next_v = load_values(
                    value_cache, table, tile, end - 1, BLOCK_SIZE, STRIDES, V_KEYS, SIZE, V_LOAD, ON_AMD
                )
            if column < SIZE:
                scores = dot(q, column, k.permute([1, 0]), scores, REAL_ROWS, ON_AMD)
            else:
                scores = dot(q_extra, column - SIZE, k.permute([1, 0]), scores, REAL_ROWS, ON_AMD)

        scores *= scale
        if SOFT_CAP > 0:  # The cap times tanh(score / cap).
            scores = (1 - 2 / (gl.exp2(scores * (2 / SOFT_CAP)) + 1)) * (SOFT_CAP * LOG2_E)
        last = newest_by_row.load(BY_ROW)[:, None] if TOKENS > 1 else newest
        seen = pinned(tile, ON_AMD) + across(KEYS, SCORES)
        visible = seen <= last
        if WINDOW:
            visible &= seen >= (oldest_by_row.load(BY_ROW)[:, None] if TOKENS > 1 else oldest)
        scores = gl.where(visible, scores, float("-inf"))
        before, largest = largest, gl.maximum(largest, gl.max(scores, axis=1))
        weights = gl.exp2(scores - largest[:, None])
        weights = gl.where(down(ROWS, SCORES)[:, None] < REAL_ROWS, weights, 0.0)
        decay = gl.exp2(before - largest)
        total = total * decay + gl.sum(weights, axis=1)
        result *= gl.convert_layout(decay, gl.SliceLayout(1, RESULT), assert_trivial=True)[:, None]

        p = gl.allocate_shared_memory(DTYPE, [ROWS, KEYS], PLAIN, weights.to(DTYPE))
        for key in gl.static_range(0, KEYS, V_KEYS):
            v = gl.allocate_shared_memory(DTYPE, [V_KEYS, SIZE], in_pairs(V_KEYS, SIZE), next_v)
            if key + V_KEYS < KEYS:
                next_v = load_values(
                    value_cache,
                    table,
                    tile + key + V_KEYS,
                    end - 1,
                    BLOCK_SIZE,
                    STRIDES,
                    V_KEYS,
                    SIZE,
                    V_LOAD,
                    ON_AMD,
                )
            result = dot(p, key, v, result, REAL_ROWS, ON_AMD)

    rows = pinned(down(ROWS, RESULT), ON_AMD and not SPLIT)  # Or a prefill holds their places throughout.
    real = rows < tokens * GROUP
    total = gl.convert_layout(total, gl.SliceLayout(1, RESULT), assert_trivial=True)
    result *= gl.where(total > 0, 1 / total, 0.0)[:, None]
    if SPLIT:
        places = places_of(sequence * short + token, head, HEADS, GROUP, ROWS, RESULT)
        largest = gl.convert_layout(largest, gl.SliceLayout(1, RESULT), assert_trivial=True)
        gl.store(log_sums + places, largest + gl.log2(total), mask=real)
        out += places.to(gl.int64) * SIZE
    else:
        out += (start + token).to(gl.int64) * out_strides[0] + head * out_strides[1]
        out += rows // GROUP * out_strides[0] + rows % GROUP * out_strides[1]
    gl.store(out[:, None] + across(SIZE, RESULT), result.to(out.dtype.element_ty), mask=real[:, None])


@gluon.jit(do_not_specialize=["short", "segments"])
def gfx_attention_merge(
    out,
    log_totals,
    parts,
    log_sums,
    sinks,
    starts,
    short,
    segments,
    out_strides,
    SIZE: gl.constexpr,
    MOST_SEGMENTS: gl.constexpr,
    WAVE: gl.constexpr,
):
    """Weighs a decode's segments together. The grid is (query tokens, heads).

    `log_totals`, if it is given, gets the natural logarithm of what each row's softmax divides by.
    """
    LAYOUT: gl.constexpr = layout([1, 4], SIZE, WAVE, gl.num_warps())
    AT_ONCE: gl.constexpr = 4096 // SIZE
    sequence, token = gl.program_id(0) // short, gl.program_id(0) % short
    start = gl.load(starts + sequence)
    queries = gl.load(starts + sequence + 1) - start
    if (token >= queries) | (queries > short):
        return
    first = (gl.program_id(0) * gl.num_programs(1) + gl.program_id(1)) * segments
    each = gl.arange(0, MOST_SEGMENTS, layout=gl.BlockedLayout([1], [WAVE], [gl.num_warps()], [0]))
    logs = gl.load(log_sums + first + each, mask=each < segments, other=float("-inf"))
    sink = float("-inf") if sinks is None else gl.load(sinks + gl.program_id(1)).to(gl.float32) * LOG2_E
    largest = gl.maximum(gl.maximum(gl.max(logs, axis=0), sink), LOWEST)
    total = gl.sum(gl.exp2(logs - largest), axis=0) + gl.exp2(sink - largest)
    if log_totals is not None:
        log_totals += (start + token) * gl.num_programs(1) + gl.program_id(1)
        gl.store(log_totals, (largest + gl.log2(total)) / LOG2_E)
    sums = gl.zeros([AT_ONCE, SIZE], gl.float32, LAYOUT)
    for segment in range(0, gl.max(gl.where(logs == float("-inf"), 0, each + 1), axis=0), AT_ONCE):
        some = segment + down(AT_ONCE, LAYOUT)
        weights = gl.exp2(
            gl.load(log_sums + first + some, mask=some < segments, other=float("-inf")) - largest
        )
        places = parts + (first + some).to(gl.int64)[:, None] * SIZE + across(SIZE, LAYOUT)
        sums += gl.load(places, mask=weights[:, None] != 0, other=0.0) * weights[:, None]
    result = gl.sum(sums, axis=0) / gl.maximum(total, 1.0)  # That is 0 for a padding sequence, with no keys.
    out += (start + token).to(gl.int64) * out_strides[0] + gl.program_id(1) * out_strides[1]
    gl.store(out + gl.arange(0, SIZE, layout=gl.SliceLayout(0, LAYOUT)), result.to(out.dtype.element_ty))
