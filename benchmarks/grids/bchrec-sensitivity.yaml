groups:
  Graph depth: {base: {name: bchrec}, vary: {graph_depth: [0, 1, 2, 3, 4]}}
  Transformer depth: {base: {name: bchrec}, vary: {transformer_depth: [1, 2, 3]}}
  Contrast weight: {base: {name: bchrec}, vary: {contrast_weight: [0, 0.0005, 0.005, 0.05]}}
  Divergence weight: {base: {name: bchrec}, vary: {divergence_weight: [0, 0.00025, 0.0025, 0.025]}}
  Epsilon: {base: {name: bchrec}, vary: {epsilon: [0.05, 0.2, 0.5, 1]}}
  Perturbation: {base: {name: bchrec}, vary: {perturbation: [l2, sign]}}
  Sparsity: {base: {name: bchrec}, vary: {train_share: [0.2, 0.4, 0.6, 0.8, 1]}}
