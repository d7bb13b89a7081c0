/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages, through libfabric's log or, where the user must see them, to stderr. */
#ifndef ZRNDV_BASE_LOG_H
#define ZRNDV_BASE_LOG_H

#include <inttypes.h>

#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include "base/base.h"

/* Our identity to libfabric's log and parameter calls. */
extern struct fi_provider zrndv_prov;

/* Control characters in the text, which may come from a user or a peer, are replaced. */
void zrndv_log(enum fi_log_level level, const char *func, int line, const char *format, ...)
	__attribute__((format(printf, 4, 5)));

#define zrndv_warn(...) zrndv_log(FI_LOG_WARN, __func__, __LINE__, __VA_ARGS__)
#define zrndv_info(...) zrndv_log(FI_LOG_INFO, __func__, __LINE__, __VA_ARGS__)

/*
 * Logs why a call is refused, as a warning, and gives the negative code `err`. Begin the text
 * with the call's name:  return zrndv_refuse(-FI_EINVAL, "fi_av_open: attr is NULL");
 */
#define zrndv_refuse(err, ...) (zrndv_log_refusal(err, __func__, __LINE__, __VA_ARGS__), (err))
void zrndv_log_refusal(int err, const char *func, int line, const char *format, ...)
	__attribute__((cold, format(printf, 4, 5)));

/* Call this before libfabric frees its log. Threads that still run log nothing from then on. */
void zrndv_log_close(void);

/*
 * Reports a problem that only the user can fix, such as a bad variable. libfabric shows no warning
 * unless FI_LOG_LEVEL asks, so an alert goes straight to stderr. One that repeats the last is
 * dropped.
 */
void zrndv_alert(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
