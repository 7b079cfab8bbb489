// Says that a service's rollout has halted, and what to do about it.

/**
 * @param {{name: string, halted?: string}} service
 * @returns {string | undefined}
 */
export function rolloutWarning({ name, halted }) {
  const remedies = `\`drover rollback ${name}\` goes back, and \`drover clear ${name}\` goes on`;
  return halted && `the rollout of ${name} is halted: ${halted}. ${remedies}`;
}
