/** A set of values for each key. A key whose set is empty takes no memory. */
export class SetMap<Key, Value> extends Map<Key, Set<Value>> {
  /** Gives the function that takes the value out again. */
  add(key: Key, value: Value): () => void {
    const values = this.get(key)
    if (values) values.add(value)
    else this.set(key, new Set<Value>().add(value))
    return () => this.remove(key, value)
  }

  remove(key: Key, value: Value): void {
    const values = this.get(key)
    if (values?.delete(value) && values.size === 0) this.delete(key)
  }
}
