version: 1
model:
  entrypoint: transformers:AutoModel.from_pretrained
  args: [sentence-transformers/all-mpnet-base-v2]
dims:
  tokens: {min: 1, max: 512, opt: 128}
inputs:
  input_ids: {shape: [1, tokens], dtype: int64, range: [0, 30000]}
  attention_mask: {shape: [1, tokens], dtype: int64, fill: padding_mask}
outputs: {last_hidden_state: last_hidden_state}
backends: [executorch, onnx]
