"""What it takes to compare the back ends: one model in memory at a time, and a row for each finding."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

from fpray.core.work import Record
from fpray.models.device import default_device
from fpray.models.language import vllm_engine
from fpray.models.language.model import LanguageModel

SAMPLE = 8
"""The number of prompts on which the back ends are compared."""
T = TypeVar("T")


def using(load: Callable[[str], LanguageModel], work: Callable[[LanguageModel], T]) -> T:
    """Load a model in this process, work with it, and give its memory back."""
    try:
        return work(load(default_device()))
    finally:
        vllm_engine.shut_down()
        gc.collect()
        torch.cuda.empty_cache()


def finding(compared: str, differences: list[float], tolerance: float) -> Record:
    """A row that says whether the back ends agree on what was `compared`, from each prompt's difference."""
    # torch's maximum passes a NaN on, as Python's may not, and that then counts as no agreement.
    worst = float(torch.tensor(differences).max())
    return {
        "compared": compared,
        "prompts": len(differences),
        "identical": differences.count(0),
        "difference": worst,
        "tolerance": tolerance,
        "agree": worst <= tolerance,
    }
