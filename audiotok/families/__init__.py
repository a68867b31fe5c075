"""One module for each family of codecs: its config, and its networks as lists of shared layers."""

from audiotok.families import compact, dac, encodec, funcodec, mimi, nemo, rvq_vae, xy_tokenizer

FAMILIES = tuple(module.FAMILY for module in (compact, dac, encodec, funcodec, mimi, nemo, rvq_vae, xy_tokenizer))
