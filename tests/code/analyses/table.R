library(data.table)
visits <- data.table(patient = sample(2e5, 1e6, TRUE), cost = runif(1e6))
drugs <- data.table(patient = rep(1:2e5, each = 20), dose = runif(4e6))
joined <- merge(visits, drugs, by = "patient", allow.cartesian = TRUE) # the most
print(joined[, .(spent = sum(cost)), by = patient][1:3])
