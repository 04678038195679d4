# Writes coxph.json: R's survival on the table in coxph.csv, which this script draws first.
library(survival)
set.seed(1)
n <- 160
d <- data.frame(a = round(rnorm(n), 2), b = rbinom(n, 1, 0.4), site = sample(3, n, TRUE), family = sample(40, n, TRUE))
d$entry <- rbinom(n, 3, 0.3)
d$exit <- d$entry + ceiling(8 * rexp(n, exp(0.7 * d$a - 0.5 * d$b + 0.3 * d$site)))
d$died <- rbinom(n, 1, 0.7)
d$weight <- round(runif(n, 0.3, 3), 1)
write.csv(d, "coxph.csv", row.names = FALSE, quote = FALSE)

exact <- coxph.control(eps = 1e-13, toler.chol = 1e-14)
model <- Surv(entry, exit, died) ~ a + b + strata(site)
plain <- coxph(model, d, control = exact)
weighted <- coxph(model, d, weights = weight, cluster = family, control = exact)
curve <- survfit(plain, data.frame(a = 0.5, b = 1, site = 2))
found <- list(
  coef = coef(plain), se = sqrt(diag(vcov(plain))), loglik = plain$loglik[2],
  robust = sqrt(diag(vcov(coxph(model, d, cluster = seq_len(n), control = exact)))),
  weighted_coef = coef(weighted), weighted_se = sqrt(diag(vcov(weighted))),
  survival = summary(curve, times = c(1, 2.5, 6))$surv,
  zph = cox.zph(plain, transform = "rank")$table[1:2, "chisq"]
)
numbers <- sapply(found, function(x) paste(sprintf("%.12g", x), collapse = ", "))
writeLines(c("{", paste0('"', names(found), '": [', numbers, "]", c(rep(",", length(found) - 1), "")), "}"), "coxph.json")
