set.seed(1)
data <- data.frame(x = rnorm(2e4), z = rnorm(2e4))
data$y <- data$x + rnorm(2e4) > 0
slopes <- replicate(60, coef(glm(y ~ x + z, binomial, data[sample(2e4, replace = TRUE), ]))[2])
