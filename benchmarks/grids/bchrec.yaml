groups:
  BCHRec ablations:
    base: {name: bchrec, width: 100, scale: 14, dropout: 0.25, epochs: 4}  # half the default width, for speed
    variants:
      bchrec: {}
      Single: {contrast_weight: 0, divergence_weight: 0}
      NT: {positions: false}
      ND: {divergence_weight: 0}
      no hypergraph: {graph_depth: 0}
