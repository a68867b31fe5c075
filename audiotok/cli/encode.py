from audiotok.cli import options


def encode(
    source: options.AudioIn,
    target: options.TokensOut,
    model: options.Model = None,
    codebooks: options.Codebooks = None,
    kbps: options.Bitrate = None,
    channels: options.Channels = "mix",
    segment: options.Segment = None,
    overlap: options.Overlap = None,
    file_format: options.TokenFormat = None,
    codes_only: options.CodesOnly = False,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
    as_json: options.Json = False,
) -> None:
    """Turn audio into tokens.

    \b
    audiotok encode talk.mp3 talk.tok
    audiotok encode clips/ tokens/ --model mimi --codebooks 16
    """
    from audiotok.batch.jobs import EncodeJob, Encoding
    from audiotok.cli.running import Run, summarise_tokens
    from audiotok.core.catalog import DEFAULT_MODEL, chosen_model
    from audiotok.core.formats import AUDIO_SUFFIXES, TOKEN_FORMATS

    model = chosen_model(model) or DEFAULT_MODEL
    run = Run(source, target, AUDIO_SUFFIXES, TOKEN_FORMATS, file_format, quiet=quiet, as_json=as_json)
    encoding = Encoding(
        model=model, codebooks=codebooks, kbps=kbps, channels=channels, segment=segment, overlap=overlap
    )
    job = EncodeJob(format=run.format, overwrite=overwrite, encoding=encoding, codes_only=codes_only)
    run.conclude(run.execute(job, model, device), summarise_tokens)
