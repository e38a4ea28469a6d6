# yaml-language-server: $schema=../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: models/chunk_mask.py:ChunkMask
dims:
  length: {min: 1, max: 256, opt: 100}
  chunks: {min: 0, max: 16, opt: 4}
inputs:
  frames: {shape: [length, 8]}
  borders: {shape: [chunks], dtype: int64, range: [0, length]}
samples: models/chunk_mask.py:sorted_borders
checks:
  - op: nonzero   # every frame lies in exactly one chunk
    require: ["result.shape[0] == length"]
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
