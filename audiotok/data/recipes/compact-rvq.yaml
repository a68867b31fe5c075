# The built-in model's shape, with 8 learned codebooks of 1024 in place of FSQ.
model: {quantizer: rvq, codebooks: 8}
