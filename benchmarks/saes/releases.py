"""Count the releases in SAELens's registry that fpray can iterate. It reads the registry alone, and downloads nothing.

python benchmarks/saes/releases.py
"""

from collections import Counter

from fpray.cli.output import write
from fpray.families.sae.sources.saelens import registry

LOADS = "loads"


def loader_of(release):
    return release.conversion_func or "sae_lens"


def standing(release):
    """Whether a release loads, or why it is refused."""
    first_path = next(iter(release.saes_map.values()))
    loading_options = (release.config_overrides or {}).get("model_from_pretrained_kwargs", {})
    if "transcoder" in loader_of(release) or "transcoder" in first_path:
        return "a transcoder"
    if loader_of(release) == "temporal":
        return "temporal"
    if "hook_z" in loader_of(release) and loading_options.get("fold_value_biases"):
        return "trained on heads without their biases"
    return LOADS


def main():
    counts = Counter((standing(release), loader_of(release)) for release in registry().values())
    write(["standing", "loader", "releases"], [(*key, count) for key, count in sorted(counts.items())])
    n_loading = sum(count for (its_standing, _), count in counts.items() if its_standing == LOADS)
    print(f"\n{n_loading} of {counts.total()} releases load.")


if __name__ == "__main__":
    main()
