/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns what the provider or a trial says on stderr into the text of a finding. */
#ifndef INFO_CAPTURE_H
#define INFO_CAPTURE_H

/* Covers the processes that are started before the end, too. */
void capture_begin(void);
/* The first message, or "", until the next call. libfabric's log goes on to stderr. */
const char *capture_end(void);

#endif
