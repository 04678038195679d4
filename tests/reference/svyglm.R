# Writes survey.csv and svyglm.csv, from this folder: Rscript svyglm.R
library(survey)
options(survey.lonely.psu = "adjust")
set.seed(1)
units <- c(1, 2, 2, 2, 3, 3, 4, 5)
d <- data.frame(stratum = rep(rep(seq_along(units), units), each = 12), unit = rep(sequence(units), each = 12))
n <- nrow(d)
level <- rep(rnorm(sum(units)), each = 12)
d$a <- round(rnorm(n) + level / 2, 3)
d$b <- round(runif(n), 3)
d$w <- round(runif(n, 0.5, 4), 2)
d$y <- round(d$a - d$b + level + d$stratum / 4 + rnorm(n), 3)
d$event <- as.integer(d$y > 0.5)
d$inside <- as.integer(d$b > 0.3 & !(d$stratum == 8 & d$unit == 5))
write.csv(d, "survey.csv", row.names = FALSE)

design <- svydesign(ids = ~unit, strata = ~stratum, weights = ~w, data = d, nest = TRUE)
fits <- list(
  gaussian = svyglm(y ~ a + b, design),
  logit = svyglm(event ~ a + b, design, family = quasibinomial, epsilon = 1e-14),
  subgroup = svyglm(y ~ a + b, subset(design, inside == 1))
)
rows <- lapply(names(fits), function(name) data.frame(fit = name, slope = coef(fits[[name]])[-1], error = SE(fits[[name]])[-1]))
write.csv(do.call(rbind, rows), "svyglm.csv", row.names = FALSE)
