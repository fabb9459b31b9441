suppressMessages(library(dplyr))
plots <- tibble(site = rep(1:2000, each = 100), height = runif(2e5))
compare_within <- function(plots) {
  plots |>
    filter(height > 0.01) |>
    inner_join(plots, by = "site", relationship = "many-to-many") # the most
}
pairs <- compare_within(plots)
print(nrow(pairs))
