# yaml-language-server: $schema=../../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: models/cached_lm.py:CachedLM
  args: [distilbert/distilgpt2]
  kwargs: {capacity: 1024}
dims:
  tokens: {min: 1, max: 1024, opt: 1}
  start: {min: 0, max: 1023, opt: 64}
relations:
  - start + tokens <= ${model.kwargs.capacity}
inputs:
  input_ids: {shape: [1, tokens], dtype: int64, range: [0, 50256]}
  start: {int: start}
outputs: {logits: 0}
backends:
  pt2: {}
  executorch: {}
  onnx: {}
validation:
  sequences:   # a prefill, then decoding
    - - {dims: {start: 0, tokens: 17}}
      - {dims: {start: 17, tokens: 1}}
      - {dims: {start: 18, tokens: 1}}
      - {dims: {start: 19, tokens: 1}}
    - - {dims: {start: 0, tokens: 1022}}
      - {dims: {start: 1022, tokens: 1}}
      - {dims: {start: 1023, tokens: 1}}
