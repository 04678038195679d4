# Slopes and standard errors from the model that mgcv_peer.R selects: x enters linearly unless it was flagged.
#
#   Rscript mgcv_slopes.R FILE.csv...
#
# Optional columns: w (weights), and g1, g2 (labels, fitted as random effects).

source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "mgcv_peer.R"))

for (file in commandArgs(trailingOnly = TRUE)) {
  data <- read.csv(file)
  covariates <- grep("^x", names(data), value = TRUE)
  labels <- grep("^g", names(data), value = TRUE)
  found <- find_nonlinear(data[c(covariates, "y")], "pairs", "bam")
  linear <- setdiff(covariates, found$nonlinear)
  pairs <- Filter(function(term) length(term) == 2 && all(term %in% found$nonlinear), lapply(found$fit$smooth, `[[`, "term"))
  distinct <- sapply(data, function(x) length(unique(x)))
  data[labels] <- lapply(data[labels], factor)
  if (is.null(data$w)) data$w <- 1
  terms <- c(linear, sprintf("s(%s, k = %d)", found$nonlinear, pmin(10, distinct[found$nonlinear])),
             vapply(pairs, function(pair) sprintf("ti(%s, %s, k = %d)", pair[1], pair[2], min(5, distinct[pair])), ""),
             sprintf("s(%s, bs = 're')", labels))
  fit <- suppressWarnings(bam(reformulate(terms, "y"), data = data, weights = w / mean(w), discrete = TRUE))
  errors <- setNames(sqrt(diag(vcov(fit))), names(coef(fit)))
  cat("{", paste(sprintf('"%s": [%.10g, %.10g]', linear, coef(fit)[linear], errors[linear]), collapse = ", "), "}\n")
}
