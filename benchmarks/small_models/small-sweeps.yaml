# The sweeps behind our defaults: rows that benchmarks/reproduce.py adds to small-scenes.
benchmark:
  methods:
    - {name: Data Removal, method: geom-erasing, seeds: [100, 101]}
    - {name: inside_weight 1, method: geom-erasing, set: {train.inside_weight: 1}}
    - {name: inside_weight 0.5, method: geom-erasing, set: {train.inside_weight: 0.5}}
    - {name: inside_weight 0.1, method: geom-erasing, set: {train.inside_weight: 0.1}}
    - {name: inside_weight 0, method: geom-erasing, set: {train.inside_weight: 0}}
    - {name: grid 4, method: geom-erasing, set: {captions.grid: 4}}
    - {name: grid 16, method: geom-erasing, set: {captions.grid: 16}}
    - {name: marked_share 0.25, method: geom-erasing, set: {train.marked_share: 0.25}}
    - {name: window 0, method: base, after: Data Removal, set: {generate.negative_window: 0}}
    - {name: window 0.5, method: base, after: Data Removal, set: {generate.negative_window: 0.5}}
    - {name: window 1, method: base, after: Data Removal, set: {generate.negative_window: 1}}
    - {name: cells none, method: base, after: Data Removal, set: {generate.negative_cells: none}}
    - {name: cells typical, method: base, after: Data Removal, set: {generate.negative_cells: typical}}
    - {name: cells all, method: base, after: Data Removal, set: {generate.negative_cells: all}}
    # At a guidance of 2, this scale gives the negative prompt the push that it has at 7.5.
    - {name: "scale 6.5", method: base, after: Data Removal, set: &strong {generate.negative_scale: 6.5}}
    - {name: "scale 6.5, window 0.5", method: base, after: Data Removal,
       set: {<<: *strong, generate.negative_window: 0.5}}
    - {name: "scale 6.5, window 1", method: base, after: Data Removal,
       set: {<<: *strong, generate.negative_window: 1}}
    - {name: "scale 6.5, cells none", method: base, after: Data Removal,
       set: {<<: *strong, generate.negative_cells: none}}
    - {name: "scale 6.5, cells typical", method: base, after: Data Removal,
       set: {<<: *strong, generate.negative_cells: typical}}
    - {name: "scale 6.5, cells all", method: base, after: Data Removal,
       set: {<<: *strong, generate.negative_cells: all}}
    - name: Model Removal
      method: model-removal
      set: &short {train.steps: 200, train.batch_size: 64, train.embedding_learning_rate: 0.3, train.noise_shift: 1}
    - {name: "+ gain 1", method: model-removal, set: {<<: *short, train.gain: 1}}
    - {name: "+ contrast_weight 1", method: model-removal, set: {<<: *short, train.contrast_weight: 1}}
    - {name: "+ contrast false", method: model-removal, set: {<<: *short, train.contrast: false}}
    - {name: "+ window 0.15", method: base, after: Model Removal, set: {generate.negative_window: 0.15}}
    - {name: "+ window 0.5", method: base, after: Model Removal, set: {generate.negative_window: 0.5}}
    - {name: "+ cells random", method: base, after: Model Removal, set: {generate.negative_cells: random}}
    - {name: "+ cells all", method: base, after: Model Removal, set: {generate.negative_cells: all}}
    - {name: "+ cells none", method: base, after: Model Removal, set: {generate.negative_cells: none}}
