# yaml-language-server: $schema=../../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: transformers:AutoModelForCausalLM.from_pretrained
  args: [distilbert/distilgpt2]
dims:
  tokens: {min: 1, max: 1024, opt: 64}
inputs:
  input_ids: {shape: [1, tokens], dtype: int64, range: [0, 50256]}
  use_cache: {const: false}
outputs: {logits: logits}
backends:
  pt2: {}
  executorch: {}
  onnx: {}
