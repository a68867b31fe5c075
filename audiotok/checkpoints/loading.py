"""Building a codec from a checkpoint, strictly, and fingerprinting it."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from audiotok.checkpoints.containers import read_checkpoint
from audiotok.core.errors import AudiotokError, blame
from audiotok.core.limits import MAX_CODEBOOKS
from audiotok.core.locate import locate
from audiotok.families import FAMILIES
from audiotok.families.family import Family, Settings
from audiotok.nn.codec import Codec
from audiotok.nn.weights import Weights

_FINGERPRINT_DIGITS = 32


@dataclass(frozen=True)
class Model:
    name: str
    codec: Codec
    default_codebooks: int
    vocabulary: str
    config: str
    settings: Settings
    tensors: dict[str, Tensor]


def find_family(settings: Settings, keys: Collection[str] = ()) -> Family:
    """The keys alone decide first, since the config beside a bare weights file may belong to something else."""
    for evidence in ({}, settings):
        for family in FAMILIES:
            if family.recognises(evidence, keys):
                return family
    names = ", ".join(family.name for family in FAMILIES)
    raise AudiotokError(f"is not of a family that audiotok knows ({names}), or its config file is missing")


def load_model(model: str, device: torch.device) -> Model:
    with blame(f"model {model}"):
        location = locate(model)
        checkpoint = read_checkpoint(location)
        settings, tensors = checkpoint.settings, checkpoint.tensors
        family = find_family(settings, tensors)
        weights = Weights(family.select(tensors), device)
        codec = family.build(settings, weights)
        weights.check_all_taken()
        entry, stored = location.entry, weights.stored or {}
        if entry and entry.fingerprints:
            vocabulary, config = entry.fingerprints
        else:
            _check_finite(stored)
            vocabulary = _fingerprint(t for key, t in stored.items() if not key.startswith(codec.decoder_keys))
            config = hashlib.sha256(checkpoint.config_bytes).hexdigest()[:_FINGERPRINT_DIGITS]
    codebooks = min(len(codec.spec.codebook_sizes), entry.default_codebooks if entry else MAX_CODEBOOKS)
    return Model(location.name, codec, codebooks, vocabulary, config, settings, weights.taken)


def _check_finite(tensors: dict[str, Tensor]) -> None:
    for key, tensor in tensors.items():
        if not tensor.sum(dtype=torch.float32).isfinite():
            raise AudiotokError(f"the weight {key} holds NaN or infinite values; the checkpoint is damaged")


def _fingerprint(tensors: Iterable[Tensor]) -> str:
    """Depends on the stored values alone, not on key names, their order, or arithmetic that varies by machine.

    Token files hold this value, so its definition must never change.
    """
    digests = sorted(hashlib.sha256(tensor.float().contiguous().numpy().data).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:_FINGERPRINT_DIGITS]
