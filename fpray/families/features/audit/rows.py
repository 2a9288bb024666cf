"""What an audit stores. Every row also names the audited `experiment`; `analysis/_audit.sql` makes views of them."""

from fpray.core.work import Columns

EXPLANATIONS = ("first", "final")
WITNESS: Columns = {"input_id": int, "other_id": int, "twin": bool}
"""A pair: two inputs, or an input and its twin."""

TWINS: dict[str, Columns] = {
    "audit_twins": {
        "input_id": int,
        "noise": float,
        "prediction": int,
        "outcome": str,
        "first_mask": list[bool],
        "final_mask": list[bool],
        "error": str,
    }
}
MEASURED: dict[str, Columns] = {
    "audit_layers": {"layer": str, "depth": int, "width": int, "jacobian": str, "lipschitz": float, "unbounded": str},
    "audit_blocks": {"block": int, "inputs": int, "left_out": int, "twins": int, "pairs": int, "refusal": str},
    "audit_pairs": {"block": int, "explanation": str, "layer": str, "curve": str, "epsilon": float, "epsilon1": float}
    | {"pairs": int, "distance": float, "value": float}
    | WITNESS,
    "audit_scales": {"block": int, "explanation": str, "layer": str, "typical_g": float, "typical_f": float}
    | {"beta": float, "beta_pairs": int, "gamma": float, "gamma_pairs": int},
    "audit_slopes": {"block": int, "layer": str, "same_class": bool, "pairs": int, "slope": float} | WITNESS,
    "audit_probes": {"block": int, "explanation": str, "shown": str, "probe": str, "trained_on": int},
    "audit_guesses": {"block": int, "explanation": str, "input_id": int, "prediction": int}
    | dict.fromkeys(("from_explanation", "from_remainder", "from_random_mask", "from_input"), int),
}
