"""Held-out clips, and random training batches that depend only on the seed and the step."""

import hashlib
import math
import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import soxr

from audiotok.audio.blocks import Array, Block
from audiotok.errors import AudiotokError, blame, log
from audiotok.tokens.spec import CodecSpec
from audiotok.train.config import DataConfig
from audiotok.train.data.corpus import Corpus, Excerpt

_VALIDATION_CLIPS = 48
_VALIDATION_SECONDS = 4
_USUAL_GAIN_DB = (-12, 14)
_QUIET_GAIN_DB = (-42, -12)
_NARROWEST_HZ = 3400
_SPEEDS = (0.85, 1.18)


class Batch(NamedTuple):
    """Holds one step's clips, and a random gain for each.

    The model gets `audio * gain`. Its output is divided by `gain`, so quiet clips count as much as loud ones.
    """

    audio: Block  # [clips, samples]
    gain: Block  # [clips, 1]


def clip_samples(config: DataConfig, spec: CodecSpec) -> int:
    """Return a training clip's length at the decoder's rate, rounded to whole frames."""
    return spec.output_samples(max(2, round(config.clip_seconds * spec.frame_rate)) * spec.hop)


class Batches:
    """Splits a corpus into training and held-out audio, and draws clips from each."""

    def __init__(self, corpus: Corpus, config: DataConfig, spec: CodecSpec, *, optional_shares: bool = False) -> None:
        """With `optional_shares`, a corpus that lacks a folder of `config.shares` is drawn by duration."""
        self._corpus = corpus
        self._config = config
        self._length = clip_samples(config, spec)
        with blame(corpus.folder):
            self.training, self.held_out = _split(corpus.excerpts, config.held_out)
            shares = config.shares
            if optional_shares and not set(shares) <= set(_owners(self.training, shares)):
                log.info("drawing clips by duration; the config's shares need all of %s", ", ".join(shares))
                shares = {}
            self._cumulative = np.cumsum(_chances(self.training, shares))
        self.hours = sum(excerpt.samples for excerpt in self.training) / corpus.sample_rate / 3600

    def validation(self) -> list[Array]:
        """Return the held-out clips, which are the same on every call."""
        clips = []
        for excerpt in self.held_out[:_VALIDATION_CLIPS]:
            length = min(excerpt.samples, _VALIDATION_SECONDS * self._corpus.sample_rate)
            clips.append(self._corpus.read(excerpt, (excerpt.samples - length) // 2, max(length, self._length)))
        return clips

    def draw(self, random: np.random.Generator) -> Batch:
        """Draw a batch of augmented clips. It depends only on `random`, so a resumed run gets the same batches."""
        config = self._config
        audio = np.stack([self._varied(random) for _ in range(config.clips)])
        quiet = random.random(config.clips) < config.quiet
        decibels = np.where(
            quiet, random.uniform(*_QUIET_GAIN_DB, len(quiet)), random.uniform(*_USUAL_GAIN_DB, len(quiet))
        )
        gain = np.minimum(10 ** (decibels / 20), 1 / np.abs(audio).max(axis=1).clip(min=1e-6))
        return Batch(audio, gain[:, None].astype(np.float32))

    def _clip(self, random: np.random.Generator) -> Array:
        excerpt = self.training[np.searchsorted(self._cumulative, random.random() * self._cumulative[-1])]
        speed = random.uniform(*_SPEEDS) if random.random() < self._config.sped else 1
        length = math.ceil(self._length * speed)
        start = int(random.integers(max(0, excerpt.samples - length) + 1))
        clip = self._corpus.read(excerpt, start, length) * np.float32(random.choice([-1, 1]))
        return clip if speed == 1 else soxr.resample(clip, length, self._length, "MQ")

    def _varied(self, random: np.random.Generator) -> Array:
        config = self._config
        clip = self._clip(random)
        if random.random() < config.mixed:
            clip += self._clip(random) * random.uniform(0.05, 1)
        if random.random() < config.narrowband:
            frequencies = np.fft.rfftfreq(len(clip), 1 / self._corpus.sample_rate)
            cutoff = random.uniform(min(_NARROWEST_HZ, frequencies[-1]), frequencies[-1])
            clip = np.fft.irfft(np.fft.rfft(clip) * ((cutoff - frequencies) / 300).clip(0, 1), len(clip))
        if random.random() < config.silenced:
            # From one end, and now and then the whole clip.
            clip[:: random.choice([-1, 1])][: int(random.uniform(0, 1.2) * len(clip))] = 0
        return clip.astype(np.float32)


def _split(excerpts: list[Excerpt], share: float) -> tuple[list[Excerpt], list[Excerpt]]:
    """Hold out whole files, chosen by a hash of their names, or the end of the only one."""
    names = sorted({excerpt.file for excerpt in excerpts}, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())
    if len(names) == 1:
        *others, last = excerpts
        kept = last.samples * 9 // 10
        if not kept:
            raise AudiotokError("holds too little audio to train on")
        end = replace(last, offset=last.offset + kept, samples=last.samples - kept)
        return [*others, replace(last, samples=kept)], [end]
    count = min(len(names) - 1, max(1, round(share * len(names))))
    ranks = {name: rank for rank, name in enumerate(names[:count])}
    held_out = [excerpt for excerpt in excerpts if excerpt.file in ranks]
    held_out.sort(key=lambda excerpt: (excerpt.index, ranks[excerpt.file]))
    return [excerpt for excerpt in excerpts if excerpt.file not in ranks], held_out


def _owners(excerpts: list[Excerpt], shares: dict[str, float]) -> list[str]:
    """Return for each excerpt the deepest folder of `shares` that holds it, or an empty name."""
    folders = sorted(shares, key=len, reverse=True)
    return [next((f for f in folders if excerpt.file.startswith(f.strip("/") + "/")), "") for excerpt in excerpts]


def _chances(excerpts: list[Excerpt], shares: dict[str, float]) -> Array:
    """Return each excerpt's weight in a draw.

    A subfolder's share is split by duration. All other files split what the shares leave.
    """
    owners = np.array(_owners(excerpts, shares))
    chances = np.array([excerpt.samples for excerpt in excerpts], np.float64)
    for folder, share in {**shares, "": max(0, 1 - sum(shares.values()))}.items():
        inside = owners == folder
        if folder and not inside.any():
            raise AudiotokError(f"has no training audio under {folder}, which data.shares names")
        chances[inside] *= share / max(1, chances[inside].sum())
    if not chances.any():
        raise AudiotokError("data.shares gives none of its audio a share")
    return chances
