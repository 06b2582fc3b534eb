import { expect, test } from "vitest"
import { parseCron } from "../src/time/CronExpression.ts"

const friday = Date.parse("2027-01-01T00:00Z")

test.each([
  ["@annually", "2028-01-01T00:00 2029-01-01T00:00"],
  ["@MIDNIGHT", "2027-01-02T00:00 2027-01-03T00:00"],
  ["0 0 * * SAT-SUN", "2027-01-02T00:00 2027-01-03T00:00 2027-01-09T00:00"],
  ["0 0 * * 7-1", "2027-01-03T00:00 2027-01-04T00:00 2027-01-10T00:00"],
  ["0 0 * February Tuesday", "2027-02-02T00:00 2027-02-09T00:00"],
  ["0 23-1 * * *", "2027-01-01T01:00 2027-01-01T23:00 2027-01-02T00:00"],
  ["*/60 * * * *", "2027-01-01T01:00 2027-01-01T02:00"],
  ["0 */24 * * *", "2027-01-02T00:00 2027-01-03T00:00"],
  ["0 0 L * *", "2027-01-31T00:00 2027-02-28T00:00 2027-03-31T00:00"],
  ["0 0 15,L-1 * *", "2027-01-15T00:00 2027-01-30T00:00 2027-02-15T00:00 2027-02-27T00:00"],
  ["0 0 LW * *", "2027-01-29T00:00 2027-02-26T00:00 2027-03-31T00:00"],
  ["0 0 1W 5,8 *", "2027-05-03T00:00 2027-08-02T00:00"],
  ["0 9 * * 2#1", "2027-01-05T09:00 2027-02-02T09:00"],
  ["0 9 * * 5L", "2027-01-29T09:00 2027-02-26T09:00"],
  ["0 9 * 2 MON#5", "2044-02-29T09:00 2072-02-29T09:00"],
  ["0 9 L * MON#1", "2027-01-04T09:00 2027-01-31T09:00 2027-02-01T09:00"],
  ["0 0 12 * * ?", "2027-01-01T12:00 2027-01-02T12:00"],
  ["0 0 12 ? * MON#2 *", "2027-01-11T12:00 2027-02-08T12:00"],
])("%s fires at %s, read forwards or backwards", (expression, written) => {
  const cron = parseCron(expression, "UTC")
  const runs = written.split(" ").map((time) => Date.parse(`${time}Z`))
  expect([friday, ...runs.slice(0, -1)].map((time) => cron.next(time))).toEqual(runs)
  expect(runs.slice(1).map((time) => cron.prev(time))).toEqual(runs.slice(0, -1))
})

test("the last day of a month is that of the schedule's zone", () => {
  expect(parseCron("30 23 L * *", "America/New_York").next(Date.parse("2027-03-02"))).toBe(
    Date.parse("2027-04-01T03:30Z"),
  )
})

test.each([
  ["*/90 * * * *", 'its minute is "*/90". A step starts again'],
  ["0 24 * * *", 'its hour is "24". Write *, a value from 0 to 23'],
  ["0 25-3 * * *", 'its hour is "25-3"'],
  ["0 0 * * FUN", 'its day of the week is "fun"'],
  ["0 0 1,,2 * *", "its day of the month"],
  ["0 0 12 ? * 2", "Sunday in Quartz"],
  ["0 12 * * ? *", "as on AWS"],
  ["@every 5m", "For an interval"],
  ["CRON_TZ=UTC 0 0 * * *", "as timeZone"],
  ["0 0 * *", "it has 4 fields"],
  ["0 0 30 2 *", "never comes"],
  ["0 0 30W 2 *", "never comes"],
])("%s is refused with the reason", (expression, reason) => {
  expect(() => parseCron(expression, "UTC")).toThrow(reason)
})
