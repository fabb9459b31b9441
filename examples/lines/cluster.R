# Clusters cells by their distances, which take room with the square of their number.
read_cells <- function(count) {
  matrix(rep_len(1:97 / 97, count * 1000), count)
}

cells <- read_cells(12000)
Sys.sleep(2)
depth <- rowSums(cells)
gaps <- dist(depth)
print(table(cutree(hclust(gaps), k = 5)))
