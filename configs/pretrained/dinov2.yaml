# yaml-language-server: $schema=../../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: transformers:AutoModel.from_pretrained
  args: [facebook/dinov2-small]
dims:
  height: {min: 14, max: 518, opt: 224, multiple_of: 14}
  width: {min: 14, max: 518, opt: 224, multiple_of: 14}
inputs:
  pixel_values: {shape: [1, 3, height, width]}
outputs: {tokens: last_hidden_state, pooled: pooler_output}
backends:
  pt2: {}
  executorch: {}
  onnx: {}
