"""Which fields each bias step reads, for each method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lyamap.core.errors import InputError, choose
from lyamap.mock.bias import INVARIANTS
from lyamap.mock.canvas import DM, VELOCITY

HII, HI, TEMPERATURE = "hii_density", "hi_density", "temperature"
FLUX_FIELDS = {"redshift": "flux_redshift", "real": "flux_real"}
STEPS = {"hii": HII, "hi": HI, "temperature": TEMPERATURE, "flux": "flux"}
GAS = ("painted", "reference", "none")
SURROUNDINGS = ((DM, 0.0), (DM, 1.0), (DM, 2.0), (DM, 4.0), (VELOCITY, 0.0))
COARSE_CELL = 1.2  # Mpc/h
NARROW, WIDE = 12, 32  # units in a network's first layer, on which most of its time is spent


@dataclass(frozen=True)
class Recipe:
    """One bias step before it is fitted.

    `inputs` are fields, each with its smoothing in cells. Those in `shifted` go to redshift space
    first. A network with this many first `units` reads them all; with none, the first is convolved.
    Neighbouring cells' draws may be `correlated`. The step learns from the reference's own inputs
    if `from_true_inputs`, and otherwise from those that the earlier steps painted.
    """

    target: str
    inputs: tuple[tuple[str, float], ...]
    shifted: tuple[str, ...] = ()
    invariants: tuple[str, ...] = ()
    units: int = 0
    correlated: bool = False
    from_true_inputs: bool = False


def hydro_bam(
    space: str, gas: str, temperature: bool, properties: Mapping[str, Sequence[str]]
) -> list[Recipe]:
    """The paper's hierarchy of steps.

    For any step that it names, `properties` replaces those that follow the convolved field.
    """
    dark = (DM, "hessian_1", "hessian_2")
    flux = {"painted": (HII, HI, DM), "reference": (HII, HI), "none": dark}[gas]
    defaults = {"hii": dark, "hi": (HII, DM), "temperature": (HII, HI, DM), "flux": flux}
    earlier = {
        "hii": (DM,),
        "hi": (DM, HII),
        "temperature": (DM, HII, HI),
        "flux": (DM,) if gas == "none" else (DM, HII, HI),
    }
    steps = _steps(gas, temperature)
    chosen = {
        choose("step in this model named", step, steps): names for step, names in properties.items()
    }
    recipes = []
    for step in steps:
        first, *rest = defaults[step]
        allowed = [*earlier[step], *INVARIANTS]
        rest = [choose(f"{step} property", name, allowed) for name in chosen.get(step, rest)]
        if len(set(rest)) < len(rest):
            raise InputError(f"The {step} properties are {', '.join(rest)}. Name each only once.")
        fields = (first, *(name for name in rest if name not in INVARIANTS))
        recipes.append(
            Recipe(
                FLUX_FIELDS[space] if step == "flux" else STEPS[step],
                tuple((name, 0.0) for name in fields),
                shifted=fields if (step, space) == ("flux", "redshift") else (),
                invariants=tuple(name for name in rest if name in INVARIANTS),
            )
        )
    return recipes


def neural_bam(space: str, gas: str, temperature: bool, cell: float) -> list[Recipe]:
    """The same hierarchy with a network in each step, which learns from the reference's own gas.

    In coarse cells the networks see no smoothed density. It would reach so far that the few long
    waves of one reference set the large-scale bias, and that can halve it.
    """
    surroundings = SURROUNDINGS if cell < COARSE_CELL else ((DM, 0.0), (VELOCITY, 0.0))
    tracers = (DM,) if gas == "none" else (HI, DM)
    flux: tuple[tuple[str, float], ...]
    if gas == "none":
        flux = ((DM, 0.0), (DM, 1.2), (DM, 3.0)) if space == "redshift" else surroundings
    elif space == "redshift":
        flux = ((HI, 0.0), (DM, 0.0))
    else:
        flux = ((HI, 0.0), (DM, 0.0), (VELOCITY, 0.0))
    inputs = {
        "hii": surroundings,
        "hi": ((HII, 0.0), *surroundings),
        "temperature": ((HII, 0.0), (HI, 0.0), (DM, 0.0), (DM, 3.0)),
        "flux": flux,
    }
    units = NARROW if gas == "painted" else WIDE  # with no gas to paint there is time to spare
    return [
        Recipe(
            FLUX_FIELDS[space] if step == "flux" else STEPS[step],
            inputs[step],
            shifted=tracers if (step, space) == ("flux", "redshift") else (),
            units=units,
            correlated=True,
            from_true_inputs=True,
        )
        for step in _steps(gas, temperature)
    ]


def _steps(gas: str, temperature: bool) -> list[str]:
    steps = ["hii", "hi"] if gas == "painted" else []
    if temperature:
        steps.append("temperature")
    return [*steps, "flux"]
