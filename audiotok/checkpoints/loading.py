"""Building a codec from a checkpoint, strictly."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from audiotok.checkpoints.containers import read_checkpoint
from audiotok.checkpoints.encoder_hash import HALF_DIGITS, EncoderHash
from audiotok.checkpoints.fingerprints import (
    Fingerprints,
    cache_fingerprints,
    cached_fingerprints,
    check_finite,
    fingerprints,
)
from audiotok.checkpoints.local_names import local_name, remember
from audiotok.checkpoints.locate import Location, locate
from audiotok.checkpoints.watching import WatchedFile
from audiotok.errors import AudiotokError, blame
from audiotok.families import family_named
from audiotok.families.family import Family, Settings
from audiotok.families.marks import MARKS
from audiotok.limits import MAX_CODEBOOKS
from audiotok.nn.codec import Codec
from audiotok.nn.weights import Weights


@dataclass(frozen=True)
class Model:
    """A loaded checkpoint: its codec, its name and its fingerprints."""

    name: str  # for token files, so never a path
    codec: Codec
    default_codebooks: int
    known_vocabulary: str  # all of `vocabulary`, or with an `encoder_hash` its first half
    config: str
    settings: Settings
    tensors: dict[str, Tensor]  # as they are stored
    source: str = ""  # loads the same files again from any working directory; empty for a model that has none
    mapped: tuple[WatchedFile, ...] = ()
    same_weights: Callable[[], bool] | None = None  # hashes the mapped weights again
    encoder_hash: EncoderHash | None = None

    @cached_property
    def vocabulary(self) -> str:
        """The fingerprint of the encoder and the quantizer. The first use may have to hash a large encoder."""
        if not self.encoder_hash:
            return self.known_vocabulary
        with blame(f"model {self.source}"):
            return self.known_vocabulary + self.encoder_hash.compute()

    def may_have_made(self, vocabulary: str) -> bool:
        """Whether tokens of this vocabulary can be its own, as far as is known without hashing the encoder."""
        if self.encoder_hash and not self.encoder_hash.known():
            return vocabulary.startswith(self.known_vocabulary)
        return vocabulary == self.vocabulary

    def rebuild(self, device: torch.device) -> Codec:
        """Return another codec on the same weights, which can be given other backends."""
        settings = self.codec.settings or self.settings
        return find_family(settings, self.tensors).build(settings, Weights(dict(self.tensors), device))

    def check_unchanged(self) -> None:
        """Raise if a mapped file was rewritten in place, since the weights changed with it. It costs an fstat each."""
        with blame(f"model {self.source}"):
            for file in self.mapped:
                file.check_unchanged(self.same_weights)


def find_family(settings: Settings, keys: Collection[str] = ()) -> Family:
    """Return the family that recognises a checkpoint.

    The keys alone decide first, since the config beside a bare weights file may belong to something else.
    """
    for evidence in ({}, settings):
        for name, recognises in MARKS.items():
            if recognises(evidence, keys):
                return family_named(name)
    names = ", ".join(MARKS)
    raise AudiotokError(f"is not of a family that audiotok knows ({names}), or its config file is missing")


def load_model(model: str, device: torch.device) -> Model:
    """Find, check and build a model, given its short name, hub id or path."""
    with blame(f"model {model}"):
        location = locate(model)
        try:
            return _load(location, device)
        except AudiotokError as error:
            if location.config_error and not location.config:
                raise location.config_error from error
            raise


def _load(location: Location, device: torch.device) -> Model:
    checkpoint = read_checkpoint(location)
    family = find_family(checkpoint.settings, checkpoint.tensors)
    stored = family.select(checkpoint.tensors)
    weights = Weights(stored, device)
    codec = family.build(checkpoint.settings, weights)
    weights.check_all_taken()
    entry = location.entry
    known = Fingerprints(*entry.fingerprints, "") if entry and entry.fingerprints else None
    encoder = {key: tensor for key, tensor in stored.items() if key.startswith(codec.encoder_keys)}
    encoder_hash = EncoderHash(encoder, checkpoint.stamps, checkpoint.mapped) if encoder else None
    others = {key: tensor for key, tensor in stored.items() if key not in encoder}
    hash_weights = partial(fingerprints, others, codec.decoder_keys, checkpoint.config_bytes, checkpoint.settings)
    known = known or cached_fingerprints(checkpoint.stamps)
    if not known:
        check_finite(others)
    found = known or hash_weights()
    for file in checkpoint.mapped:
        file.check_unchanged()  # by its status alone: the hash may already be of the new weights
    if not known:
        cache_fingerprints(checkpoint.stamps, found)
    vocabulary = found.vocabulary
    if encoder_hash:
        vocabulary = vocabulary[:HALF_DIGITS]
        if not found.content:  # the catalog gave both halves
            encoder_hash.value = found.vocabulary[HALF_DIGITS:]
    name = location.name or local_name(family.name, found.content)
    if not location.name:
        remember(name, location.source, checkpoint.stamps)
    loaded = Model(
        name,
        codec,
        min(len(codec.spec.codebook_sizes), entry.default_codebooks if entry else MAX_CODEBOOKS),
        vocabulary,
        found.config,
        checkpoint.settings,
        weights.taken,
        location.source,
        tuple(checkpoint.mapped),
        partial(_same_weights, found, hash_weights, encoder_hash) if checkpoint.mapped else None,
        encoder_hash,
    )
    loaded.check_unchanged()
    return loaded


def _same_weights(
    before: Fingerprints, hash_weights: Callable[[], Fingerprints], encoder_hash: EncoderHash | None
) -> bool:
    now = hash_weights()
    is_same = now == before if before.content else now.vocabulary[:HALF_DIGITS] == before.vocabulary[:HALF_DIGITS]
    return is_same and (not encoder_hash or encoder_hash.is_unchanged())
