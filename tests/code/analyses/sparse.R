library(Matrix)
counts <- rsparsematrix(8000, 8000, density = 0.005)
scale_genes <- function(counts) {
  totals <- rowSums(counts)
  dense <- as.matrix(counts) # the most
  list(dense, totals)
}
scaled <- scale_genes(counts)
Sys.sleep(0.3)
