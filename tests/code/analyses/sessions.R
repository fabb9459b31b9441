library(future)
plan(multisession, workers = 2)
distances <- function(count) {
  points <- matrix(runif(count * 2), count)
  gaps <- dist(points) # the most
  Sys.sleep(1)
  max(gaps)
}
results <- lapply(c(8000, 8001), function(count) future(distances(count), seed = TRUE))
print(unlist(value(results)))
