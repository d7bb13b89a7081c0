/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * zrndv_info's check of single copy: it tries CMA, KNEM and XPMEM, and reports for each whether it
 * works and how to cure it. It also notes a Yama setting that restricts CMA.
 */
#include <stdio.h>
#include <string.h>

#include "info/check.h"
#include "info/finding.h"
#include "info/trial.h"
#include "nic/shm/backend.h"
#include "nic/shm/scopy.h"
#include "nic/shm/yama.h"

struct outcome {
	enum zrndv_single_copy back_end;
	bool works, missing;
	char cause[256];
	const char *cure;
};

static int open_and_close(enum zrndv_single_copy back_end)
{
	struct zrndv_xpmem *xpmem;
	struct zrndv_knem knem;
	int err;

	if (back_end == ZRNDV_SINGLE_CMA)
		return zrndv_cma_open();
	if (back_end == ZRNDV_SINGLE_KNEM) {
		if (!(err = zrndv_knem_open(&knem)))
			zrndv_knem_close(&knem);
	} else if (!(err = zrndv_xpmem_open(&xpmem, &(uint64_t){ 0 }))) {
		zrndv_xpmem_close(xpmem);
	}
	return err;
}

static void try_back_end(struct outcome *outcome)
{
	int err = open_and_close(outcome->back_end);
	const char *why = err ? "" : trial_run(ZRNDV_SHM, outcome->back_end);
	const char *cure = NULL;

	outcome->works = !why;
	if (!why)
		return;
	outcome->missing = err == -ENOENT || err == -ELIBACC;
	if (err || outcome->back_end == ZRNDV_SINGLE_CMA) {
		/* The provider's texts read "cause; cure". */
		why = zrndv_scopy_strerror(outcome->back_end, err ? err : -EPERM);
		cure = strstr(why, "; ");
	}
	snprintf(outcome->cause, sizeof(outcome->cause), "%.*s", cure ? (int)(cure - why) : -1,
		 *why ? why : "it opens, but the data went by copy");
	outcome->cure = cure ? cure + 2 : NULL;
}

static bool is_wanted(const struct zrndv_params *params, enum zrndv_single_copy back_end)
{
	return params->single_copy == back_end ||
	       (params->single_copy == ZRNDV_SINGLE_AUTO && back_end != ZRNDV_SINGLE_XPMEM);
}

/* `served` says that some wanted back end works, so that another's failure is only a note. */
static void report(const struct zrndv_params *params, const struct outcome *outcome, bool served)
{
	const char *name = zrndv_single_copy_names[outcome->back_end];
	bool wanted = is_wanted(params, outcome->back_end);

	if (outcome->works && wanted)
		finding(name, FINDING_OK, NULL, "moved data with a single copy");
	else if (outcome->works)
		finding(name, FINDING_OFF, NULL, "works, and FI_ZRNDV_SINGLE_COPY=%s would use it",
			name);
	else if (outcome->missing && params->single_copy != outcome->back_end)
		finding(name, FINDING_ABSENT, NULL, "%s", outcome->cause);
	else
		finding(name, wanted && !served ? FINDING_WARNING : FINDING_NOTE, outcome->cure,
			"%s", outcome->cause);
}

void check_single_copy(const struct zrndv_params *params)
{
	struct outcome outcomes[] = { { .back_end = ZRNDV_SINGLE_CMA },
				      { .back_end = ZRNDV_SINGLE_KNEM },
				      { .back_end = ZRNDV_SINGLE_XPMEM } };
	bool served = false;

	if (!zrndv_params_allow(params, ZRNDV_SHM))
		return;
	for (size_t i = 0; i < ZRNDV_COUNT(outcomes); i++) {
		try_back_end(&outcomes[i]);
		served |= outcomes[i].works && is_wanted(params, outcomes[i].back_end);
	}
	for (size_t i = 0; i < ZRNDV_COUNT(outcomes); i++)
		report(params, &outcomes[i], served);
	if (zrndv_yama_scope() == 1)
		finding("yama", FINDING_NOTE, NULL,
			"ptrace_scope is 1, so CMA serves a pair, or the processes of one "
			"launcher");
}
