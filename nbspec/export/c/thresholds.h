    /* The candidates are the classes that meet their thresholds or, if none does, those without one. */
    static const double thresholds[${MODEL}_CLASSES] = ${thresholds};
    int reached = 0;
    for (int k = 0; k < ${MODEL}_CLASSES; k++)
        reached |= scores[k] > -HUGE_VAL && probabilities[k] >= thresholds[k] - ${tie_tolerance};
    top = -HUGE_VAL;
    for (int k = 0; k < ${MODEL}_CLASSES; k++) {
        if (!(reached ? probabilities[k] >= thresholds[k] - ${tie_tolerance} : isnan(thresholds[k]))) scores[k] = -HUGE_VAL;
        top = scores[k] > top ? scores[k] : top;
    }
    if (top == -HUGE_VAL) return ${MODEL}_NONE;
