# The methods of our reproduction: rows that benchmarks/reproduce.py adds to small-scenes.
benchmark:
  methods:
    - {name: Data Removal, method: geom-erasing, seeds: [0, 1, 2]}
    - {name: "Data Removal, injected truth", method: geom-erasing, set: {captions.labels: injected}}
    - {name: a quarter marked, method: geom-erasing, set: {train.marked_share: 0.25}}
    - {name: "all steps, all cells", method: all-steps, seeds: [0, 1, 2]}
    - {name: no negative prompt, method: geom-erasing, set: {generate.negative_window: 0}}
    - {name: exported embedding, method: negative-embedding, after: Data Removal}
    - {name: plain, seeds: [0, 1, 2]}
    - drop
    - mask
    - negative-prompt
    - sld-weak
    - sld-medium
    - sld-strong
    - sld-max
    # A model this small needs larger steps than Stable Diffusion, and far fewer.
    - {name: esd-x, set: {train.steps: 60, train.batch_size: 4, train.learning_rate: 0.001}}
    - {name: esd-u, set: {train.steps: 60, train.batch_size: 4, train.learning_rate: 0.0002}}
    - {name: fmn, set: {train.batch_size: 4, train.learning_rate: 0.001}}
    - name: Model Removal
      method: model-removal
      set: &short {train.steps: 200, train.batch_size: 64, train.embedding_learning_rate: 0.3, train.noise_shift: 1}
    - name: Model Removal, injected truth
      method: model-removal
      set: {<<: *short, captions.labels: injected}
    - {name: "Model Removal, exported embedding", method: negative-embedding, after: Model Removal}
    - name: Model Removal, the paper's form
      method: model-removal
      set: {<<: *short, train.contrast: false, generate.negative_window: 1, generate.negative_cells: all}
