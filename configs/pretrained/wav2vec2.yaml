# yaml-language-server: $schema=../../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: transformers:AutoModelForCTC.from_pretrained
  args: [facebook/wav2vec2-base-960h]
dims:
  samples: {min: 4000, max: 160000, opt: 48000}
inputs:
  input_values: {shape: [1, samples]}
outputs: {logits: logits}
backends:
  pt2: {}
  executorch: {}
  onnx: {}
validation:
  shapes:
    - {samples: 16001}
