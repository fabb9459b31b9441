library(parallel)
simulate <- function(seed) {
  set.seed(seed)
  draws <- rnorm(2e7) # the most
  Sys.sleep(1)
  mean(draws)
}
print(unlist(mclapply(1:3, simulate, mc.cores = 3)))
