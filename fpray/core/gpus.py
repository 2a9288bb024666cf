"""The GPU of this process. Any device that torch calls its accelerator is one, if it can do what fpray needs."""

import warnings

from fpray.core.errors import RunError, describe


def working_gpu() -> str:
    """Its name in torch. If none works, the error says whether torch's build or the driver is at fault."""
    import torch

    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None:
        raise RunError(f"torch {torch.__version__} is a build for CPUs alone. Install one for your GPU.")
    try:
        # Where the driver is too old, torch warns before it raises, and the error says the same.
        with warnings.catch_warnings(action="ignore"):
            # Apple's GPUs have no float64, and a build may have no kernels for an older or a newer card.
            torch.ones(2, dtype=torch.float64, device=accelerator.type).sum().item()
    except (RuntimeError, TypeError, AssertionError) as error:
        build = f"torch {torch.__version__}"
        if torch.version.cuda:
            build += f", which needs NVIDIA's driver for CUDA {torch.version.cuda},"
        cause = describe(error).splitlines()[0].rstrip(".")
        raise RunError(f"{build} can't compute on `{accelerator.type}`. {cause}.") from None
    return accelerator.type


def name_of(device: str) -> str:
    """What its maker calls it, such as `NVIDIA L40S`."""
    import torch

    module = torch.get_device_module(device)
    return str(module.get_device_name()) if hasattr(module, "get_device_name") else device
