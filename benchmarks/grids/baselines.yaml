groups:
  Baselines:
    variants:
      popularity: {name: popularity}
      recent: {name: recent}
      item-knn: {name: item-knn}
      sequential-rules: {name: sequential-rules}
      vsknn: {name: vsknn}
      gru: {name: gru}
