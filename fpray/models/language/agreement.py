"""What it takes to compare the back ends: one model in memory at a time, and a row for each finding."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

from fpray.core.work import Record
from fpray.models.language import vllm_engine
from fpray.models.language.model import LanguageModel

T = TypeVar("T")
SAMPLE = 8
"""Prompts."""


def using(load: Callable[[str], LanguageModel], work: Callable[[LanguageModel], T]) -> T:
    """Load a model in this process, work with it, and give its memory back."""
    try:
        return work(load("cuda" if torch.cuda.is_available() else "cpu"))
    finally:
        vllm_engine.shut_down()
        gc.collect()
        torch.cuda.empty_cache()


def finding(compared: str, differences: list[float], tolerance: float) -> Record:
    """From each prompt's difference. One that is not a number is no agreement."""
    worst = float(torch.tensor(differences).max())
    return {
        "compared": compared,
        "prompts": len(differences),
        "identical": differences.count(0),
        "difference": worst,
        "tolerance": tolerance,
        "agree": worst <= tolerance,
    }
