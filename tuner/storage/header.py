"""From the arguments of a study to its header, the first record of its journal."""

from __future__ import annotations

import json
import time
import uuid
from dataclasses import asdict, dataclass, field
from typing import Any

from tuner.errors import InputError
from tuner.redaction import redact, redacted, secrets_in
from tuner.samplers import Goal, Sampler
from tuner.space import Space
from tuner.storage import folders
from tuner.storage.journal import FORMAT, Record, encode
from tuner.storage.state import StudyState

MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class About:
    """Where a study comes from.

    Attributes:
        identity: JSON that joins the fingerprint, such as the problem and its data's hash.
        source: The text of the study file.
        path: Where the study file was.
        data: The data set's "name", "hash" and "rows"; empty for generated data.
        code: A hash of the user's own code that the objective runs.
        fixed: Settings that are not searched, which MLflow shows beside those that are.
        experiment: The MLflow experiment, if studies share one; else it has the study's name.
    """

    identity: dict[str, Any] = field(default_factory=dict)
    source: str | None = None
    path: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    code: str | None = None
    fixed: dict[str, Any] = field(default_factory=dict)
    experiment: str | None = None


def new_header(
    name: str | None,
    space: Space,
    constraints: list[str],
    goal: Goal,
    sampler: Sampler,
    seed: int,
    warm_start: list[Any],
    about: About,
) -> Record:
    """What a study is. Two with the same name and fingerprint are one study."""
    unique = uuid.uuid4().hex
    described = json.loads(encode(asdict(about)))
    secrets = [*space.secrets, *secrets_in(described["identity"]), *secrets_in(described["fixed"])]
    identity = {
        "space": space.describe(secrets=True),
        "seed": seed,
        "sampler": sampler.name,
        "goal": goal.describe(),
        "problem": described.pop("identity"),
        "data": described["data"].get("hash"),
        "warm_start": [getattr(source, "name", source) for source in warm_start],
    }
    if constraints:
        identity["constraints"] = constraints
    identity = json.loads(encode(identity))
    # The order of objectives matters, and a digest ignores the order of keys.
    fingerprint = folders.digest([identity, list(goal.objectives)])
    identity |= {"space": space.describe(), "problem": redacted(identity["problem"])}
    described = redacted(described) | {"source": about.source and redact(about.source, secrets)}
    return {
        "event": "study",
        "format": FORMAT,
        "name": _checked(name, unique),
        "id": unique,
        "time": time.time(),
        "fingerprint": fingerprint,
        "identity": json.loads(encode(identity)),
        "code": described.pop("code"),
        "about": described,
        "changes": None,
        "prior": [],
    }


def renewed(header: Record, code: str) -> Record:
    """The header for the same study with another objective."""
    return {**header, "id": uuid.uuid4().hex, "time": time.time(), "code": code}


def about_of(state: StudyState) -> About:
    """What `new_header` was told."""
    header = state.header
    return About(identity=header["identity"]["problem"], code=state.code, **header["about"])


def _checked(name: Any, unique: str) -> str:
    if name is None:
        return f"study-{time.strftime('%Y%m%d-%H%M%S')}-{unique[:6]}"
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InputError(f"The study's name is {name!r}. Give one line of printable text.")
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(
            f"The study's name has {len(name):,} characters. Use at most {MAX_NAME_LENGTH}."
        )
    return name
