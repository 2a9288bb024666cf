"""A faster way to patch the token that predicts, in which all its states, and those of a whole text, share a pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import accumulate, islice
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fpray.core.swapping import swapped
from fpray.models.language.anatomy import blocks_of
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import LAST_TOKEN, Passage, Patcher, Reading
from fpray.models.language.sites import Site

PACKABLE = {"llama", "gpt2", "gpt_neox", "mistral", "qwen2", "qwen3", "qwen3_moe", "gemma2", "gemma3_text"}
"""Architectures in which tokens meet only in attention, and attention obeys the mask that it is given."""
STRETCHING_ROTATIONS = ("dynamic", "longrope")
"""These two stretch their rotation to the longest prompt in the batch."""
STATES_PER_ROW = 128
STATES_PER_TOKEN = 4
"""A row of a long text may have this many, so that the text is a small part of its cost."""
MOST_STATES_PER_ROW = 2048
PROBE_PASSAGES = [Passage([5, 6, 7, 8], [1, 3]), Passage([9, 10], [1])]
FLOAT32_TOLERANCE = 1e-2
"""How far the log-probabilities may be from the plain way's, on average."""
HALF_PRECISION_TOLERANCE = 0.2


class Piece(NamedTuple):
    """Some of one reading's states."""

    reading: Reading
    states: Tensor


class PackedRow(NamedTuple):
    """One sequence of a batch: a text, and in the place of its last token some states, one after another.

    Each piece's prompt starts with that of the piece before, so the last one's holds them all.
    """

    pieces: list[Piece]

    @property
    def reading(self) -> Reading:
        """The longest."""
        return self.pieces[-1].reading

    @property
    def n_states(self) -> int:
        return sum(len(piece.states) for piece in self.pieces)

    @property
    def state_slots(self) -> range:
        """Where the states stand in the sequence."""
        start = len(self.reading.tokens) - 1
        return range(start, start + self.n_states)

    def size(self) -> int:
        """How many tokens it counts as in a batch."""
        return len(self.reading.tokens) + self.n_states

    def has_room_for(self, piece: Piece) -> bool:
        """Does the piece's prompt carry this row's on, and are the states still few enough?"""
        tokens = piece.reading.tokens
        carries_on = tokens[: len(self.reading.tokens)] == self.reading.tokens
        most_states = min(max(STATES_PER_ROW, STATES_PER_TOKEN * len(tokens)), MOST_STATES_PER_ROW)
        return carries_on and self.n_states + len(piece.states) <= most_states

    def positions(self, n_slots: int) -> list[int]:
        """The position in the text that each slot stands for. Padding is a copy of the last token."""
        positions = list(range(self.state_slots.start))
        for piece in self.pieces:
            positions += [len(piece.reading.tokens) - 1] * len(piece.states)
        return positions + positions[-1:] * (n_slots - len(positions))


class PackedPatcher(Patcher):
    """The early blocks run once, and the late ones once more, on all states together.

    The states follow the text in one sequence, and a mask lets each see only itself and the text before its position.
    """

    def __init__(self, lm: LanguageModel, site: Site, blocks: nn.ModuleList) -> None:
        super().__init__(lm, site)
        self.early_blocks = _early_blocks(blocks, site)
        self.window = getattr(lm.net.config, "sliding_window", None) or torch.inf

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]:
        return self.read_along([Passage(tokens, [len(tokens) - 1]) for tokens in prompts])

    def read_along(self, passages: Sequence[Passage]) -> list[Reading]:
        by_passage = self.lm.in_batches(passages, lambda passage: len(passage.needed), self._read_batch)
        return [reading for readings in by_passage for reading in readings]

    def _read_batch(self, passages: list[Passage]) -> list[list[Reading]]:
        streams: list[Tensor] = []

        def keep(output: Tensor) -> Tensor:
            streams.append(output)
            return output

        with Site(self.early_blocks[-1]).hooked(keep) if self.early_blocks else nullcontext():
            outputs = self.outputs([passage.needed for passage in passages])
        rows = [row for row, passage in enumerate(passages) for _ in passage.positions]
        positions = [position for passage in passages for position in passage.positions]
        vectors = iter(outputs[rows, positions])
        stream_by_row = list(streams[0]) if streams else [None] * len(passages)
        return [
            passage.readings(islice(vectors, len(passage.positions)), stream)
            for passage, stream in zip(passages, stream_by_row, strict=True)
        ]

    @torch.no_grad()
    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        pieces_by_reading = [self._pieces(*pair) for pair in zip(readings, states, strict=True)]
        rows = _packed([piece for pieces in pieces_by_reading for piece in pieces])
        if not rows:
            yield from super().logits(readings, states)
            return
        final_states = torch.cat(self.lm.in_batches(rows, PackedRow.size, self._run_late_blocks))
        are_finite = final_states.isfinite().all(1).cpu().numpy()

        # The head takes several readings at once: all would be large, and one by one, slow.
        waiting = range(0)
        for reading, its_states, pieces in zip(readings, states, pieces_by_reading, strict=True):
            start = waiting.stop
            stop = start + len(its_states) if pieces else start
            # One state that overflows poisons its neighbours, mask or no mask.
            is_usable = bool(pieces) and are_finite[start:stop].all()
            if is_usable:
                waiting = range(waiting.start, stop)
            if not is_usable or len(waiting) >= self.lm.logits_per_batch:
                yield from self._run_head(final_states[waiting.start : waiting.stop])
                waiting = range(stop, stop)
            if not is_usable:
                yield self._whole_passes(reading, its_states)
        yield from self._run_head(final_states[waiting.start :])

    def losses(self, tokens: list[int], versions: Tensor) -> Tensor:
        (reading,) = self.read([tokens], LAST_TOKEN)
        with self._skipping_early_blocks(reading.hidden):
            return super().losses(tokens, versions)

    def _pieces(self, reading: Reading, states: Tensor) -> list[Piece]:
        """A prompt that is longer than a sliding window has none, as our mask would let a token see past that."""
        if len(reading.tokens) > self.window:
            return []
        return [Piece(reading, some) for some in states.split(STATES_PER_ROW)]

    def _run_late_blocks(self, rows: list[PackedRow]) -> tuple[Tensor, ...]:
        """For each row, what the head receives for its states."""
        device = self.lm.device
        state_slots = [row.state_slots for row in rows]
        n_slots = max(slots.stop for slots in state_slots)
        positions = torch.tensor([row.positions(n_slots) for row in rows], device=device)
        first_state = torch.tensor([slots.start for slots in state_slots], device=device)[:, None]
        mask = _attention_mask(positions, first_state, self.lm.net.dtype)
        ids = _spread([torch.tensor(row.reading.tokens) for row in rows], positions)
        streams = [row.reading.hidden[: len(row.reading.tokens)] for row in rows if row.reading.hidden is not None]
        hidden = _spread(streams, positions) if streams else None

        states = torch.cat([piece.states for row in rows for piece in row.pieces])
        in_whole_batch = [number * n_slots + slot for number, slots in enumerate(state_slots) for slot in slots]
        state_places = torch.tensor(in_whole_batch, device=device)

        def put_states(output: Tensor) -> Tensor:
            return output.flatten(0, 1).index_copy(0, state_places, states.to(output)).view(output.shape)

        with self._skipping_early_blocks(hidden), self.site.hooked(put_states):
            result = self.lm.net.base_model(input_ids=ids, position_ids=positions, attention_mask=mask, use_cache=False)
        return result.last_hidden_state.flatten(0, 1)[state_places].split([len(slots) for slots in state_slots])

    @contextmanager
    def _skipping_early_blocks(self, hidden: Tensor | None) -> Iterator[None]:
        """Meanwhile the early blocks compute nothing, and return the stream that was read."""

        def skip(block_input: Tensor, *args: object, **kwargs: object) -> Tensor:
            assert hidden is not None
            return hidden.expand_as(block_input)

        with ExitStack() as swaps:
            for block in self.early_blocks:
                swaps.enter_context(swapped(block, "forward", skip))
            yield

    def _run_head(self, final_states: Tensor) -> Iterator[Tensor]:
        """Their logits as one block, if there are any."""
        if len(final_states) > 0:
            logits = self.lm.head(final_states)
            cap = getattr(self.lm.net.config, "final_logit_softcapping", None)
            yield (logits / cap).tanh() * cap if cap else logits


def fastest_patcher(lm: LanguageModel, site: Site, position: int) -> Patcher:
    """The packed way where it is known to be exact and shows itself so, and the plain way otherwise."""
    plain = Patcher(lm, site)
    blocks = blocks_of(lm.net)
    if position != LAST_TOKEN or blocks is None or not _is_packable(lm, site.module):
        return plain
    packed = PackedPatcher(lm, site, blocks.modules)
    return packed if _agree(plain, packed) else plain


def _is_packable(lm: LanguageModel, module: nn.Module) -> bool:
    rotation = getattr(lm.net.config, "rope_parameters", None) or {}
    if lm.net.config.model_type not in PACKABLE or rotation.get("rope_type") in STRETCHING_ROTATIONS:
        return False
    return module in lm.net.base_model.modules()


def _agree(plain: Patcher, packed: PackedPatcher) -> bool:
    """Patch each of a few tokens with the vectors of them all, in both ways."""
    readings = plain.read_along(PROBE_PASSAGES)
    states = [torch.stack([reading.z for reading in readings])] * len(readings)
    try:
        actual = _log_probabilities(packed, packed.read_along(PROBE_PASSAGES), states)
    except (RuntimeError, TypeError, ValueError):
        return False
    expected = _log_probabilities(plain, readings, states)
    tolerance = FLOAT32_TOLERANCE if plain.lm.net.dtype == torch.float32 else HALF_PRECISION_TOLERANCE
    differences = (actual - expected).abs().mean(1)
    return bool((differences < tolerance).all())


def _log_probabilities(patcher: Patcher, readings: list[Reading], states: list[Tensor]) -> Tensor:
    return torch.cat(list(patcher.logits(readings, states))).log_softmax(1)


def _early_blocks(blocks: nn.ModuleList, site: Site) -> list[nn.Module]:
    """The blocks that are done before the site is patched. A site outside all blocks has none."""
    earlier: list[nn.Module] = []
    for block in blocks:
        if site == Site(block):
            return [*earlier, block]
        if site.module in block.modules():
            return earlier
        earlier.append(block)
    return []


def _packed(pieces: list[Piece]) -> list[PackedRow]:
    rows: list[PackedRow] = []
    for piece in pieces:
        if rows and rows[-1].has_room_for(piece):
            rows[-1].pieces.append(piece)
        else:
            rows.append(PackedRow([piece]))
    return rows


def _spread(sequences: list[Tensor], positions: Tensor) -> Tensor:
    """Of each sequence, the items at its row of `positions`."""
    starts = torch.tensor([0, *accumulate(map(len, sequences[:-1]))], device=positions.device)
    return torch.cat(sequences).to(positions.device)[starts[:, None] + positions]


def _attention_mask(positions: Tensor, first_state: Tensor, dtype: torch.dtype) -> Tensor:
    """(rows, 1, slots, slots), to be added to attention's scores. A slot sees itself, and the text before it."""
    slots = torch.arange(positions.shape[1], device=positions.device)
    is_text = slots < first_state[:, None]
    sees = (slots == slots[:, None]) | (is_text & (slots < positions[:, :, None]))
    mask = torch.zeros(sees.shape, dtype=dtype, device=slots.device)
    mask.masked_fill_(~sees, torch.finfo(dtype).min)
    return mask[:, None]
