"""Each loss, discriminator and codebook rule, on what it should do."""

import numpy as np
import pytest
import torch

from audiotok import AudiotokError
from audiotok.nn.quantizers import Assignment, Codebook
from audiotok.nn.state import State
from audiotok.train.budget import Budget
from audiotok.train.codebooks import CodebookLearner
from audiotok.train.config import AdversarialConfig, LossConfig, read_config
from audiotok.train.distributed import ProcessGroup
from audiotok.train.losses import spectral
from audiotok.train.losses.adversarial import Adversary, discriminator_loss, feature_loss, generator_loss
from audiotok.train.losses.discriminator_schedule import DiscriminatorSchedule
from audiotok.train.losses.discriminators import Discriminators, SpectrumDiscriminator
from audiotok.train.losses.nemo import NemoLoss
from audiotok.train.outcome import Outcome
from audiotok.train.run_folder import Position
from tests.helpers import speechlike

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_nemos_reconstruction_losses_have_nemos_values():
    angle = 2 * torch.pi * torch.arange(4096, dtype=torch.float64)[None] / 16000
    source = 0.5 * (440 * angle).sin() + 0.1 * (3000 * angle).sin()
    decoded = 0.4 * (440 * angle + 0.3).sin() + 0.05 * (5000 * angle).sin()
    expected = {"mel_l1": 0.2037, "mel_l2": 0.2815, "stft": 0.0839, "time": 0.1188, "si_sdr": -8.0296}
    config = LossConfig(log_resolutions=((128, 32, 20), (512, 128, 80)), **dict.fromkeys(expected, 1.0))
    terms = NemoLoss(config, 16000, CPU)(decoded.float(), source.float())
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, abs=6e-5)


def test_adversarial_losses_have_nemos_values():
    real, decoded = [torch.tensor([0.5, 1.5])], [torch.tensor([-2, 0.5])]
    values = [
        (generator_loss(decoded, form), discriminator_loss(real, decoded, form)) for form in ("least_squares", "hinge")
    ]
    assert values == [(4.625, 1.1875), (1.75, 0.5)]
    real = [[torch.tensor([[1, -2], [0.5, 0.5]]), torch.tensor([[2.0, 0]])]]
    decoded = [[torch.tensor([[0.0, -1], [1, 0]]), torch.tensor([[1.0, 3]])]]
    assert [feature_loss(real, decoded, form).item() for form in ("absolute", "relative")] == pytest.approx(
        [1.375, 1.4151], abs=5e-5
    )


def test_each_compressed_term_hears_its_own_fault():
    loss, source = (
        spectral.SpectralLoss(LossConfig(envelope=1.0, level=1.0), 24000, CPU),
        torch.tensor(speechlike(24000))[None],
    )
    assert all(term == 0 for term in loss(source, source).values())
    flipped, louder, late = loss(-source, source), loss(2 * source, source), loss(source.roll(3000), source)
    assert (
        flipped["complex"] > 0.1 > 1e-6 > flipped["magnitude"] + flipped["mel"] + flipped["envelope"] + flipped["level"]
    )
    assert louder["level"] > 0.05
    assert louder["mel"] > 0.9 and louder["envelope"] < 0.02 < 0.3 < late["envelope"]


def test_the_written_out_gradient_is_the_true_one():
    frames = torch.randn(3, 16, dtype=torch.float64, requires_grad=True)
    for first in (0, 2):

        def total(x, first=first):
            return sum(each.sin() for each in spectral._Spectrum.apply(x)[first:])

        assert torch.autograd.gradcheck(total, frames, check_undefined_grad=False)


def test_discriminators_have_nemos_shapes():
    periods = Discriminators(AdversarialConfig(periods=(2, 3, 5, 7, 11), fft_sizes=()), 22050, torch.device("meta"))
    assert round(sum(each.numel() for each in periods.parameters()) / 1e5) == 411
    edges = (0, 0.1, 0.25, 0.5, 0.75, 1)
    banded = SpectrumDiscriminator(512, edges, 4)
    assert banded.bands == [(0, 25), (25, 64), (64, 128), (128, 192), (192, 257)]
    assert [(len(maps), maps[-1].shape[1:3]) for maps in banded(torch.randn(1, 2048))] == [(6, (1, 17))] * 5
    with pytest.raises(AudiotokError, match="17 bins"):
        SpectrumDiscriminator(256, edges, 4)


@pytest.mark.parametrize(
    "networks",
    [
        {"periods": (3,), "fft_sizes": ()},
        {"fft_sizes": (64,), "form": "hinge"},
        {"fft_sizes": (128,), "bands": (0, 0.5, 1)},
        {"fft_sizes": (64,), "compressed": True},
    ],
    ids=str,
)
def test_each_discriminator_learns_to_tell_noise_and_teaches_the_codec(networks):
    adversary = Adversary(
        AdversarialConfig(width=6, period_width=2, learning_rate=1e-2, **networks), 24000, 1200, ProcessGroup("cpu")
    )
    source, history = torch.tensor(speechlike(2400)).view(2, -1), []
    for step in range(60):
        decoded = (source + torch.randn_like(source)).requires_grad_()
        history.append(adversary.terms(decoded, source, step, torch.autocast("cpu", enabled=False)))
    assert history[-1]["discriminator"] < history[0]["discriminator"] / 4
    (history[-1]["adversarial"] + history[-1]["feature"]).backward()
    assert (decoded.grad * (decoded - source)).sum() > 0  # the way down leads towards the source


def learn(codebook, draw, steps, fresh):
    learner = CodebookLearner(ProcessGroup("cpu"), fresh=fresh)
    for _ in range(steps):
        vectors = draw()
        learner.update([Assignment(codebook, vectors, codebook.encode(vectors, 1, State()).flatten())])


def test_kmeans_starts_a_codebook_and_averages_follow_the_data():
    codebook, spread = (
        Codebook("", 2, torch.full((2, 1), 50.0).detach, torch.tensor([0.5, 3]).detach),
        torch.tensor([-3.0, 3]).repeat(100)[:, None],
    )
    learn(codebook, lambda: spread + 0.1 * torch.randn_like(spread), 1, fresh=True)
    assert sorted(codebook.rows().flatten().tolist()) == pytest.approx([-3, 3], abs=0.05)
    learn(codebook, lambda: spread + 1, 100, fresh=False)
    assert sorted(codebook.rows().flatten().tolist()) == pytest.approx(np.array([-3, 3]) + 1 - 0.99**100, abs=0.05)


def test_dead_codes_restart_and_stay_in_use():
    codebook = Codebook("", 32, torch.cat([torch.randn(2, 4), torch.full((30, 4), 100.0)]).detach)
    learn(codebook, lambda: torch.randn(800, 4), 250, fresh=False)
    assert len(codebook.encode(torch.randn(2000, 4), 1, State()).unique()) == 32


@pytest.mark.parametrize("name", ["decoder-only", "fine-tune"])
@pytest.mark.parametrize(
    ("minutes", "alone", "together", "expected"),
    [(1, 2, 4, 0), (1, 0.25, 4, 0), (1, 0.125, 4, 1), (1, 0.125, 0.5, 2), (60, 2, 4, 899)],
)
def test_a_budget_of_minutes_drops_a_warm_up_that_cannot_end(name, minutes, alone, together, expected):
    """A step takes `alone` seconds without the discriminators, and `together` with them."""
    budget = Budget(minutes=minutes)
    schedule = DiscriminatorSchedule(read_config(name).adversarial, budget)
    position = Position()
    while budget.spent(position) < 1:
        step = schedule.next_step(position)
        seconds = alone if step is None else together
        schedule.record(step, seconds)
        position.step += 1
        position.seconds += seconds
        position.discriminator_steps += step is not None
    assert position.discriminator_steps == expected


def test_each_score_is_judged_in_its_own_direction():
    low = dict.fromkeys(["loss", "mel_distance", "pesq", "stoi", "si_sdr", "codebook_use"], 0.5)
    high = dict.fromkeys(low, 0.6)
    assert Outcome(low, high).worse() == ["loss", "mel_distance"]
    assert Outcome(high, low).worse() == ["pesq", "stoi", "si_sdr"]
    assert Outcome(low, low | {"loss": 0.5001, "pesq": None}).worse() == []
