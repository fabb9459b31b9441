read_table <- function(rows, columns) {
  matrix(0.5, rows, columns) # holds 122
}
spacing <- function(positions) {
  ordered <- sort(positions)
  dist(ordered) # holds 309
}
table <- read_table(4000, 4000)
Sys.sleep(0.5)
gaps <- spacing(runif(9000))
Sys.sleep(0.5)
