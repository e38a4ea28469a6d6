# yaml-language-server: $schema=../../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: transformers:AutoModel.from_pretrained
  args: [sentence-transformers/all-MiniLM-L6-v2]
dims:
  batch: {min: 1, max: 8, opt: 1}
  tokens: {min: 1, max: 512, opt: 128}
inputs:
  input_ids: {shape: [batch, tokens], dtype: int64, range: [0, 30521]}
  attention_mask: {shape: [batch, tokens], dtype: int64, fill: padding_mask}
outputs: {last_hidden_state: last_hidden_state}
backends:
  pt2: {}
  executorch: {}
  onnx: {}
  executorch_int8: {type: executorch, quantize: dynamic_int8}
  onnx_int8: {type: onnx, quantize: dynamic_int8}
