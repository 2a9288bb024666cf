"""A faster way to patch a prompt's last token, in which all its states share one pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fpray.core.swapping import swapped
from fpray.models.language.anatomy import blocks_of
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import LAST_TOKEN, Patcher, Reading, hooked

PACKABLE = {"llama", "gpt2", "gpt_neox", "mistral", "qwen2", "qwen3", "gemma2"}
"""Architectures in which tokens meet only in attention, and attention obeys the mask that it is given."""
STRETCHING_ROTATIONS = ("dynamic", "longrope")
"""These two stretch their rotation to the longest prompt in the batch."""
STATES_PER_ROW = 128
LOGITS_PER_BATCH = 256
PROBE_PROMPTS = [[5, 6, 7, 8], [9, 10]]
FLOAT32_TOLERANCE = 1e-2
"""How far the log-probabilities may be from the plain way's, on average."""
HALF_PRECISION_TOLERANCE = 0.2


class PackedRow(NamedTuple):
    """One sequence of a batch: a prompt, and in the place of its last token some states, one after another."""

    reading: Reading
    states: Tensor

    @property
    def state_slots(self) -> slice:
        """Where the states stand in the sequence."""
        start = len(self.reading.tokens) - 1
        return slice(start, start + len(self.states))

    def size(self) -> int:
        """How many tokens it counts as in a batch."""
        return len(self.reading.tokens) + len(self.states)


class PackedPatcher(Patcher):
    """The early blocks run once, and the late ones once more, on all states together.

    The states follow the prompt in one sequence, at one position, and a mask lets each see only the
    prompt and itself.
    """

    def __init__(self, lm: LanguageModel, module: nn.Module, blocks: nn.ModuleList) -> None:
        super().__init__(lm, module)
        self.early_blocks = _early_blocks(blocks, module)
        self.window = getattr(lm.net.config, "sliding_window", None) or torch.inf

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]:
        return self.lm.in_batches(prompts, len, self._read_batch)

    def _read_batch(self, prompts: list[list[int]]) -> list[Reading]:
        streams: list[Tensor] = []

        def keep(output: Tensor) -> Tensor:
            streams.append(output)
            return output

        with hooked(self.early_blocks[-1], keep) if self.early_blocks else nullcontext():
            outputs = self.outputs(prompts)
        readings = []
        for row, tokens in enumerate(prompts):
            z = outputs[row, len(tokens) - 1].clone()
            hidden = streams[0][row, : len(tokens)] if streams else None
            readings.append(Reading(tokens, LAST_TOKEN, z, hidden))
        return readings

    @torch.no_grad()
    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        rows_by_reading = [self._rows(*pair) for pair in zip(readings, states, strict=True)]
        all_rows = [row for rows in rows_by_reading for row in rows]
        final_states = self.lm.in_batches(all_rows, PackedRow.size, self._run_late_blocks)
        logits_by_row = self._run_head(final_states)

        for reading, its_states, rows in zip(readings, states, rows_by_reading, strict=True):
            if rows:
                logits = _joined([next(logits_by_row) for _ in rows])
                # One state that overflows poisons its neighbours, mask or no mask.
                if logits[:, 0].isfinite().all():
                    yield logits
                    continue
            yield self._whole_passes(reading, its_states)

    def _rows(self, reading: Reading, states: Tensor) -> list[PackedRow]:
        """A prompt that is longer than a sliding window has none, as our mask would let a token see past that."""
        if len(reading.tokens) > self.window:
            return []
        return [PackedRow(reading, piece) for piece in states.split(STATES_PER_ROW)]

    def _run_late_blocks(self, rows: list[PackedRow]) -> list[Tensor]:
        """For each row, what the head receives for its states."""
        device = self.lm.device
        slots = torch.arange(max(row.state_slots.stop for row in rows), device=device)
        first_state = torch.tensor([row.state_slots.start for row in rows], device=device)[:, None]
        # Every slot from a prompt's last token on is a copy of that token: a state, or else padding.
        positions = slots.minimum(first_state)
        ids = _spread([torch.tensor(row.reading.tokens) for row in rows], positions)
        mask = _attention_mask(slots, first_state, self.lm.net.dtype)

        def put_states(output: Tensor) -> Tensor:
            output = output.clone()
            for number, row in enumerate(rows):
                output[number, row.state_slots] = row.states
            return output

        with self._skipping_early_blocks(rows, positions), hooked(self.module, put_states):
            result = self.lm.net.base_model(input_ids=ids, position_ids=positions, attention_mask=mask, use_cache=False)
        return [result.last_hidden_state[number, row.state_slots] for number, row in enumerate(rows)]

    @contextmanager
    def _skipping_early_blocks(self, rows: list[PackedRow], positions: Tensor) -> Iterator[None]:
        """Meanwhile the early blocks compute nothing, and return the stream that was read."""
        with ExitStack() as swaps:
            if self.early_blocks:
                hidden = _spread([row.reading.hidden for row in rows if row.reading.hidden is not None], positions)
                for block in self.early_blocks:
                    swaps.enter_context(swapped(block, "forward", lambda *args, **kwargs: hidden))
            yield

    def _run_head(self, final_states: list[Tensor]) -> Iterator[Tensor]:
        """The logits of each row. All at once they would be large, and one by one, slow."""
        cap = getattr(self.lm.net.config, "final_logit_softcapping", None)
        for group in _groups(final_states, LOGITS_PER_BATCH):
            logits = self.lm.head(torch.cat(group))
            if cap:
                logits = (logits / cap).tanh() * cap
            yield from logits.split([len(states) for states in group])


def fastest_patcher(lm: LanguageModel, module: nn.Module, position: int) -> Patcher:
    """The packed way where it is known to be exact and shows itself so, and the plain way otherwise."""
    plain = Patcher(lm, module)
    blocks = blocks_of(lm.net)
    if position != LAST_TOKEN or blocks is None or not _is_packable(lm, module):
        return plain
    packed = PackedPatcher(lm, module, blocks.modules)
    return packed if _agree(plain, packed) else plain


def _is_packable(lm: LanguageModel, module: nn.Module) -> bool:
    rotation = getattr(lm.net.config, "rope_parameters", None) or {}
    if lm.net.config.model_type not in PACKABLE or rotation.get("rope_type") in STRETCHING_ROTATIONS:
        return False
    return module in lm.net.base_model.modules()


def _agree(plain: Patcher, packed: PackedPatcher) -> bool:
    """Patch each of two prompts with its own vector and with the other's, in both ways."""
    first, second = plain.read(PROBE_PROMPTS, LAST_TOKEN)
    states = [torch.stack([first.z, second.z]), torch.stack([second.z, first.z])]
    try:
        actual = _log_probabilities(packed, packed.read(PROBE_PROMPTS, LAST_TOKEN), states)
    except (RuntimeError, TypeError, ValueError):
        return False
    expected = _log_probabilities(plain, [first, second], states)
    tolerance = FLOAT32_TOLERANCE if plain.lm.net.dtype == torch.float32 else HALF_PRECISION_TOLERANCE
    differences = (actual - expected).abs().mean(1)
    return bool((differences < tolerance).all())


def _log_probabilities(patcher: Patcher, readings: list[Reading], states: list[Tensor]) -> Tensor:
    return torch.cat(list(patcher.logits(readings, states))).log_softmax(1)


def _early_blocks(blocks: nn.ModuleList, module: nn.Module) -> list[nn.Module]:
    """The blocks that are done before the module's output is patched. A module outside all blocks has none."""
    earlier: list[nn.Module] = []
    for block in blocks:
        if module is block:
            return [*earlier, block]
        if module in block.modules():
            return earlier
        earlier.append(block)
    return []


def _spread(sequences: list[Tensor], positions: Tensor) -> Tensor:
    """Of each sequence, the items at its row of `positions`."""
    padded = pad_sequence(sequences, batch_first=True).to(positions.device)
    row_numbers = torch.arange(len(positions), device=positions.device)
    return padded[row_numbers[:, None], positions]


def _attention_mask(slots: Tensor, first_state: Tensor, dtype: torch.dtype) -> Tensor:
    """(rows, 1, slots, slots), to be added to attention's scores. A slot sees itself, and the prompt before it."""
    queries = slots[:, None]
    is_prompt = slots < first_state[:, None]
    sees = (slots == queries) | (is_prompt & (slots < queries))
    mask = torch.zeros(sees.shape, dtype=dtype, device=slots.device)
    mask.masked_fill_(~sees, torch.finfo(dtype).min)
    return mask[:, None]


def _groups(tensors: list[Tensor], enough_rows: int) -> Iterator[list[Tensor]]:
    """The tensors in order, in groups that end as soon as they have enough rows."""
    group: list[Tensor] = []
    n_rows = 0
    for tensor in tensors:
        group.append(tensor)
        n_rows += len(tensor)
        if n_rows >= enough_rows:
            yield group
            group = []
            n_rows = 0
    if group:
        yield group


def _joined(pieces: list[Tensor]) -> Tensor:
    """Logits are large, so a single piece is not copied."""
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)
