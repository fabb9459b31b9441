set.seed(1)
heights <- rnorm(20000, 170, 10)
resample <- function(values, times) {
  picks <- replicate(times, sample(values, replace = TRUE)) # the most
  colMeans(picks)
}
means <- resample(heights, 1500)
print(quantile(means, c(0.025, 0.975)))
