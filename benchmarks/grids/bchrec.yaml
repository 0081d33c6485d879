groups:
  BCHRec ablations:
    base: {name: bchrec}
    variants:
      bchrec: {}
      Single: {contrast_weight: 0, divergence_weight: 0}
      NT: {positions: false}
      ND: {divergence_weight: 0}
      no hypergraph: {graph_depth: 0}
