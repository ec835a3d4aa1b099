/* A naive Bayes model, written by nbspec. To change it, change the spec and export again.
 *
 *     ${model}_row row = ${model}_missing();
 *     double probabilities[${MODEL}_CLASSES];
 *     row.${example_assignment};
 *     int choice = ${model}_predict(&row, probabilities);
 *
 * It is C99, allocates nothing, keeps no state, and links with -lm.
 */
#ifndef ${include_guard}
#define ${include_guard}

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if DBL_MANT_DIG < 53
#error "this model needs a 64-bit double"
#endif
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "this model needs NaN and infinity: compile it without -ffast-math"
#endif

#define ${MODEL}_CLASSES ${class_count}
#define ${MODEL}_NONE (-1)    /* no class met its threshold */
#define ${MODEL}_INVALID (-2) /* the row is invalid, and its probabilities are NaN */

/* A missing number is NAN. A level is UTF-8 text, and a missing one is NULL or "". */
typedef struct {
${member_declarations}
} ${model}_row;

/* Returns a row with every value missing. In a zero-initialized row, each number is the value 0. */
static inline ${model}_row ${model}_missing(void) {
    ${model}_row row;
${missing_assignments}
    return row;
}

/* Returns the class as text, or NULL if `index` is out of range. */
static inline const char *${model}_class(int index) {
${class_names}
    return index >= 0 && index < ${MODEL}_CLASSES ? names[index] : NULL;
}
${level_functions}
/* Adds every term to the scores. Returns the number of unseen levels, or -1 for an invalid value. */
static inline int ${model}_terms_(const ${model}_row *row, double *scores) {
    int unseen = 0;
    (void)scores;
${term_blocks}
    return unseen;
}

/* As ${model}_predict. Unless `n_unseen` is NULL, it receives the number of unseen levels. */
static inline int ${model}_score(const ${model}_row *row, double *probabilities, int *n_unseen) {
    double scores[${MODEL}_CLASSES] = ${initial_scores};
    double top = -HUGE_VAL, total = 0;
    int unseen = ${model}_terms_(row, scores);
    for (int k = 0; k < ${MODEL}_CLASSES; k++) top = scores[k] > top ? scores[k] : top;
    for (int k = 0; k < ${MODEL}_CLASSES; k++) total += probabilities[k] = exp(scores[k] - top);
    if (unseen < 0) total = NAN; /* it is already NaN if the maximum score is not finite */
    for (int k = 0; k < ${MODEL}_CLASSES; k++) probabilities[k] /= total;
    if (n_unseen) *n_unseen = isnan(total) ? 0 : unseen;
    if (isnan(total)) return ${MODEL}_INVALID;
${threshold_statements}    int choice = 0;
    for (int k = ${MODEL}_CLASSES - 1; k >= 0; k--) choice = scores[k] >= top - ${tie_tolerance} ? k : choice;
    return choice;
}

/* Writes each class's probability. Returns the predicted class's index, ${MODEL}_NONE or ${MODEL}_INVALID. */
static inline int ${model}_predict(const ${model}_row *row, double probabilities[${MODEL}_CLASSES]) {
    return ${model}_score(row, probabilities, NULL);
}

#endif
