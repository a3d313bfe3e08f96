"""A gated delta net's gates, convolution, recurrence and gated norm, in Gluon.

A workgroup has one head of values of one sequence, and holds its state in registers from token to token.
"""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

SIZE = gl.constexpr(128)  # Of a head's keys, and of its values.
WIDTH = gl.constexpr(4)  # Of the convolution.
MOST_TOKENS = gl.constexpr(32)  # Of one sequence.
THREADS = gl.constexpr(512)
ACROSS = gl.constexpr(8)  # The lanes that share a row of the state.
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
PER_BATCH = ("slots", "starts", "accepted")


@gluon.jit
def sigmoid(x):
    return 1 / (1 + gl.exp(-x))


@gluon.jit
def pick(values, places, place):
    return gl.sum(gl.where(places == place, values, 0.0), 0)


@gluon.jit
def gates_of(
    source,
    stride,
    weights,
    start,
    end,
    head,
    HEADS: gl.constexpr,
    HIDDEN: gl.constexpr,
    ROW_STRIDE: gl.constexpr,
    LANES: gl.constexpr,
):
    """b and a, with a lane for each token. `source` has the hidden states, or with no HIDDEN their product."""
    WAVES: gl.constexpr = THREADS // LANES
    tokens = gl.arange(0, MOST_TOKENS, layout=gl.BlockedLayout([1], [LANES], [WAVES], [0]))
    if HIDDEN:
        ROWS: gl.constexpr = gl.BlockedLayout([2, 4], [1, LANES], [1, WAVES], [1, 0])
        which = gl.arange(0, 2, layout=gl.SliceLayout(1, ROWS))
        columns = gl.arange(0, triton.next_power_of_2(HIDDEN), layout=gl.SliceLayout(0, ROWS))[None, :]
        rows = gl.load(
            weights + (head + HEADS * which[:, None]) * ROW_STRIDE + columns, columns < HIDDEN, 0.0
        )
        x = gl.load(source + start * stride + columns, columns < HIDDEN, 0.0)
        b, a = gl.zeros_like(tokens).to(gl.float32), gl.zeros_like(tokens).to(gl.float32)
        for token in range(start, end):
            coming = gl.load(
                source + gl.minimum(token + 1, end - 1) * stride + columns, columns < HIDDEN, 0.0
            )
            both = gl.sum(rows.to(gl.float32) * x.to(gl.float32), 1).to(x.dtype).to(gl.float32)
            b = gl.where(tokens == token - start, pick(both, which, 0), b)
            a = gl.where(tokens == token - start, pick(both, which, 1), a)
            x = coming
    else:
        own = source + (start + tokens) * stride + head
        b = gl.load(own, start + tokens < end, 0.0).to(gl.float32)
        a = gl.load(own + HEADS, start + tokens < end, 0.0).to(gl.float32)
    return tokens, b, a


@gluon.jit(do_not_specialize=("slots_stride", "has_drafts"), do_not_specialize_on_alignment=PER_BATCH)
def gfx_delta_net(
    projected,
    projected_stride,
    source,
    source_stride,
    gate_weights,
    taps,
    log_decays,
    step_biases,
    norm_weights,
    windows,
    states,
    slots,
    slots_stride,
    starts,
    accepted,
    has_drafts,
    arrivals,
    out,
    epsilon,
    WINDOW_STRIDES: gl.constexpr,
    STATE_STRIDE: gl.constexpr,
    KEY_HEADS: gl.constexpr,
    HEADS: gl.constexpr,
    HIDDEN: gl.constexpr,
    GATE_STRIDE: gl.constexpr,
    IS_SILU: gl.constexpr,
    LANES: gl.constexpr,
):
    WAVES: gl.constexpr = THREADS // LANES
    # A thread has one channel of the convolution: the rows are the query, the key, the value and nothing.
    CHANNELS: gl.constexpr = gl.BlockedLayout([1, 1], [1, LANES], [4, WAVES // 4], [1, 0])
    STATE: gl.constexpr = gl.BlockedLayout([1, 4], [LANES // ACROSS, ACROSS], [WAVES, 1], [1, 0])
    SHARING: gl.constexpr = HEADS // KEY_HEADS
    dtype: gl.constexpr = out.dtype.element_ty

    head, sequence = gl.program_id(0), gl.program_id(1)
    key_head, slots = head // SHARING, slots + sequence * slots_stride
    start, end = gl.load(starts + sequence), gl.load(starts + sequence + 1)
    last = gl.where(has_drafts != 0, gl.load(accepted + sequence) - 1, 0)
    rows = gl.arange(0, SIZE, layout=gl.SliceLayout(1, STATE))[:, None]
    out += head * SIZE + rows
    if start == end:
        return
    window_slot, state_slot = gl.load(slots).to(gl.int64), gl.load(slots + last).to(gl.int64)
    if (window_slot <= 0) | (state_slot <= 0):  # It pads a graph's batch.
        for token in range(start, end):
            gl.store(out + token * HEADS * SIZE, gl.zeros([SIZE, 1], dtype, STATE))
        return

    part = gl.arange(0, 4, layout=gl.SliceLayout(1, CHANNELS))[:, None]
    first = gl.where(part < 2, part * KEY_HEADS + key_head, 2 * KEY_HEADS + head) * SIZE
    channels = first + gl.arange(0, SIZE, layout=gl.SliceLayout(0, CHANNELS))[None, :]
    window = windows + window_slot * WINDOW_STRIDES[0] + channels * WINDOW_STRIDES[1]
    STEP: gl.constexpr = WINDOW_STRIDES[2]
    oldest = gl.load(window + last * STEP)
    older = gl.load(window + (last + 1) * STEP)
    old = gl.load(window + (last + 2) * STEP)
    tap0 = gl.load(taps + channels * WIDTH).to(gl.float32)
    tap1 = gl.load(taps + channels * WIDTH + 1).to(gl.float32)
    tap2 = gl.load(taps + channels * WIDTH + 2).to(gl.float32)
    tap3 = gl.load(taps + channels * WIDTH + 3).to(gl.float32)

    rate = -gl.exp(gl.load(log_decays + head).to(gl.float32))
    step_bias = gl.load(step_biases + head).to(gl.float32)
    norm_weight = gl.load(norm_weights + rows).to(gl.float32)

    gate_of_output = projected + (2 * KEY_HEADS + HEADS + head) * SIZE + rows
    new = gl.load(projected + start * projected_stride + channels)
    z = gl.load(gate_of_output + start * projected_stride)
    places = (head * SIZE + rows) * SIZE + gl.arange(0, SIZE, layout=gl.SliceLayout(0, STATE))[None, :]
    state = gl.load(states + state_slot * STATE_STRIDE + places).to(gl.float32)
    tokens, b, a = gates_of(
        source, source_stride, gate_weights, start, end, head, HEADS, HIDDEN, GATE_STRIDE, LANES
    )
    a += step_bias
    betas, decays = sigmoid(b), gl.exp(rate * gl.where(a <= 20.0, gl.log(1 + gl.exp(a)), a))

    shared = gl.allocate_shared_memory(gl.float32, [4, SIZE], PLAIN)
    is_writer = part == 2
    for token in range(start, end):
        # These come before this token's stores, which a later load would wait for.
        coming = gl.minimum(token + 1, end - 1)
        next_new = gl.load(projected + coming * projected_stride + channels)
        next_z = gl.load(gate_of_output + coming * projected_stride)
        slot = gl.load(slots + token - start).to(gl.int64)

        mixed = tap0 * oldest.to(gl.float32) + tap1 * older.to(gl.float32)
        mixed += tap2 * old.to(gl.float32) + tap3 * new.to(gl.float32)
        shared.store((mixed * sigmoid(mixed)).to(dtype).to(gl.float32))
        beta, decay = pick(betas, tokens, token - start), pick(decays, tokens, token - start)

        key = shared.slice(1, 1, dim=0).load(STATE)
        value = shared.slice(2, 1, dim=0).permute([1, 0]).load(STATE)
        key_scale = gl.rsqrt(gl.sum(key * key, 1) + 1e-6)[:, None]
        recalled = gl.sum(state * key, 1)[:, None] * (decay * key_scale)
        state = state * decay + ((value - recalled) * beta * key_scale) * key
        query = shared.slice(0, 1, dim=0).load(STATE)
        query_scale = gl.rsqrt((gl.sum(query * query, 1) + 1e-6) * SIZE)[:, None]
        result = (gl.sum(state * query, 1)[:, None] * query_scale).to(dtype).to(gl.float32)

        # Other workgroups read the same query and key. The last of them to have done so moves their window.
        if token == start:
            arrival = arrivals + sequence * KEY_HEADS + key_head
            is_last = gl.atomic_add(arrival, 1, sem="relaxed") == SHARING - 1
            gl.store(arrival, 0, is_last)
            is_writer |= (part < 2) & is_last
            gl.store(window, older, is_writer)
            gl.store(window + STEP, old, is_writer)
        gl.store(window + (token - start + 2) * STEP, new, is_writer)
        if slot > 0:
            gl.store(states + slot * STATE_STRIDE + places, state.to(states.dtype.element_ty))

        gate = z.to(gl.float32)
        gate = gate * sigmoid(gate) if IS_SILU else sigmoid(gate)
        norm = gl.rsqrt(gl.sum(result * result, 0) / SIZE + epsilon)[None, :]
        gl.store(out + token * HEADS * SIZE, (result * norm * norm_weight * gate).to(dtype))
        oldest, older, old, new, z = older, old, new, next_new, next_z
